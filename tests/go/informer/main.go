// Command informer checks that client-go works against the cluster of the kubeconfig that it is
// given: a shared informer follows writes, and a protobuf body means what its JSON twin does.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// It has every sort of field: inlined structs, zeros that count, negative numbers, quantities,
// numbers or names, and lists of numbers.
const deployment = `
metadata: {name: rich, labels: {a: b}}
spec:
  replicas: 0
  selector: {matchLabels: {app: rich}}
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}}
  template:
    metadata: {labels: {app: rich}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 0, supplementalGroups: [1, 2]}
      tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: -1}]
      volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: c}}]
      containers:
        - name: main
          image: web
          args: ["", "é"]
          resources: {limits: {cpu: 250m, memory: 1Gi}}
          readinessProbe: {httpGet: {port: http}}
`

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	config := must(clientcmd.BuildConfigFromFlags("", os.Args[1]))
	protobuf := clientFor(config, runtime.ContentTypeProtobuf)
	follow(ctx, protobuf)
	compare(ctx, protobuf, clientFor(config, runtime.ContentTypeJSON))
}

func clientFor(config *rest.Config, contentType string) *kubernetes.Clientset {
	config = rest.CopyConfig(config)
	config.ContentType = contentType
	return must(kubernetes.NewForConfig(config))
}

// follow prints each event of an informer on secrets.
func follow(ctx context.Context, client *kubernetes.Clientset) {
	secrets := client.CoreV1().Secrets("default")
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "key"}, Data: map[string][]byte{"k": []byte("listed")}}
	secret = must(secrets.Create(ctx, secret, metav1.CreateOptions{}))

	events := make(chan string)
	tell := func(verb string, object any) { events <- verb + " " + string(object.(*corev1.Secret).Data["k"]) }
	source := cache.NewFilteredListWatchFromClient(client.CoreV1().RESTClient(), "secrets", "default", func(*metav1.ListOptions) {})
	informer := cache.NewSharedInformer(source, &corev1.Secret{}, 0)
	must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { tell("added", object) },
		UpdateFunc: func(_, object any) { tell("updated", object) },
		DeleteFunc: func(object any) { tell("deleted", object) },
	}))
	go informer.RunWithContext(ctx)
	printNext := func() {
		select {
		case event := <-events:
			fmt.Println(event)
		case <-ctx.Done():
			log.Fatal("the informer fell silent")
		}
	}

	printNext()
	secret.Data["k"] = []byte("watched")
	updated := must(secrets.Update(ctx, secret, metav1.UpdateOptions{}))
	if !updated.CreationTimestamp.Equal(&secret.CreationTimestamp) {
		log.Fatal("an update changed the creation time")
	}
	printNext()
	if err := secrets.Delete(ctx, "key", *metav1.NewPreconditionDeleteOptions("another")); !errors.IsConflict(err) {
		log.Fatal("a wrong precondition gave ", err)
	}
	must(0, secrets.Delete(ctx, "key", *metav1.NewPreconditionDeleteOptions(string(secret.UID))))
	printNext()
}

func compare(ctx context.Context, protobuf, json *kubernetes.Clientset) {
	var wanted appsv1.Deployment
	must(0, yaml.Unmarshal([]byte(deployment), &wanted))
	options := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: "Strict"}
	one := must(protobuf.AppsV1().Deployments("default").Create(ctx, &wanted, options))
	other := must(json.AppsV1().Deployments("default").Create(ctx, &wanted, options))
	if !equality.Semantic.DeepEqual(one.Spec, other.Spec) {
		log.Fatalf("protobuf gave %v\nand JSON %v", one.Spec.String(), other.Spec.String())
	}
	fmt.Println("protobuf and JSON agree")
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
