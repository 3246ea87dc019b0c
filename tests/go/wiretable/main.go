// Command wiretable prints the protobuf field numbers of Kubernetes' stable kinds, which the
// embedded API server needs to read the request bodies of kubectl and client-go:
//
//	go run ./wiretable > ../../crates/steadyloop-cluster/src/server/wire_table.txt
//
// A line is a message's name and then NUMBER:NAME:TYPE for each field. An empty NAME is a message
// whose fields belong to its parent. TYPE may start with [] for a list, {} for a map, or ? for a
// field that JSON leaves out when it is zero.
package main

import (
	"fmt"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// The types whose JSON form is not that of their fields. The server knows each by this name.
var special = []string{"FieldsV1", "IntOrString", "MicroTime", "Quantity", "RawExtension", "Time", "ExtraValue"}

type table struct {
	kinds map[reflect.Type]string
	lines map[string]string
}

func main() {
	t := table{
		kinds: map[reflect.Type]string{reflect.TypeFor[metav1.DeleteOptions](): "DeleteOptions"},
		lines: map[string]string{},
	}
	stable := regexp.MustCompile(`^v\d+$`)
	for gvk, kind := range scheme.Scheme.AllKnownTypes() {
		_, isObject := kind.FieldByName("ObjectMeta")
		if isObject && stable.MatchString(gvk.Version) {
			t.kinds[kind] = gvk.GroupVersion().String() + "/" + gvk.Kind
		}
	}
	for kind := range t.kinds {
		t.message(kind)
	}
	for _, name := range slices.Sorted(maps.Keys(t.lines)) {
		fmt.Println(name + t.lines[name])
	}
}

// message adds a struct and all that it refers to, and returns its name.
func (t table) message(of reflect.Type) string {
	name, isKind := t.kinds[of]
	if !isKind {
		group, version := path.Split(of.PkgPath())
		name = path.Base(group) + "." + version + "." + of.Name()
	}
	if _, seen := t.lines[name]; seen {
		return name
	}
	t.lines[name] = ""
	for i := range of.NumField() {
		field := of.Field(i)
		wire := strings.Split(field.Tag.Get("protobuf"), ",")
		if len(wire) < 2 {
			continue
		}
		jsonName, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		kind := t.describe(field.Type)
		isPlain := field.Type.Kind() <= reflect.Uint64 || field.Type.Kind() == reflect.String
		if isPlain && strings.Contains(options, "omitempty") {
			kind = "?" + kind
		}
		t.lines[name] += fmt.Sprintf(" %s:%s:%s", wire[1], jsonName, kind)
	}
	return name
}

func (t table) describe(of reflect.Type) string {
	if slices.Contains(special, of.Name()) {
		return of.Name()
	}
	switch of.Kind() {
	case reflect.Pointer:
		return t.describe(of.Elem())
	case reflect.Map:
		return "{}" + t.describe(of.Elem())
	case reflect.Slice:
		if of.Elem().Kind() == reflect.Uint8 {
			return "bytes"
		}
		return "[]" + t.describe(of.Elem())
	case reflect.Struct:
		return t.message(of)
	case reflect.Int32, reflect.Int64:
		return "int"
	case reflect.Bool, reflect.String:
		return of.Kind().String()
	}
	panic("the server cannot read " + of.String())
}
