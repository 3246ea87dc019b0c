// Command kubelet serves exec, attach and port forwarding with the kubelet's own streaming handlers,
// for an API server to call. Its containers are the few built-in commands below, so it starts no
// process and opens no connection. It listens on loopback, and prints its port.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	protocols "k8s.io/apimachinery/pkg/util/remotecommand"
	terminal "k8s.io/client-go/tools/remotecommand"
	"k8s.io/kubelet/pkg/cri/streaming/portforward"
	"k8s.io/kubelet/pkg/cri/streaming/remotecommand"
	"k8s.io/utils/exec"
)

const patience = time.Minute

type pod struct{}

func (pod) ExecInContainer(_ context.Context, _ string, _ types.UID, container string, command []string, in io.Reader, out, errOut io.WriteCloser, _ bool, sizes <-chan terminal.TerminalSize, _ time.Duration) error {
	switch command[0] {
	case "echo":
		fmt.Fprintf(out, "%s: %s", container, strings.Join(command[1:], "|"))
	case "cat":
		_, err := io.Copy(out, in)
		return err
	case "exit":
		code, _ := strconv.Atoi(command[1])
		fmt.Fprint(errOut, "it went wrong")
		return exec.CodeExitError{Err: errors.New("exited"), Code: code}
	case "zeroes":
		mebibytes, _ := strconv.Atoi(command[1])
		for range mebibytes * 32 {
			if _, err := out.Write(make([]byte, 32<<10)); err != nil {
				return err
			}
		}
	case "size":
		size := <-sizes
		fmt.Fprintf(out, "%dx%d", size.Width, size.Height)
	case "hang":
		fmt.Fprint(out, "hanging")
		time.Sleep(10 * patience)
	default:
		return fmt.Errorf("%s: executable file not found", command[0])
	}
	return nil
}

func (pod) AttachContainer(_ context.Context, _ string, _ types.UID, container string, in io.Reader, out, _ io.WriteCloser, _ bool, _ <-chan terminal.TerminalSize) error {
	fmt.Fprintf(out, "%s: ", container)
	_, err := io.Copy(out, in)
	return err
}

// Port 7 echoes, and port 13 says one thing and closes.
func (pod) PortForward(_ context.Context, _ string, _ types.UID, port int32, stream io.ReadWriteCloser) error {
	switch port {
	case 7:
		_, err := io.Copy(stream, stream)
		return err
	case 13:
		_, err := fmt.Fprint(stream, "noon")
		return err
	}
	return errors.New("connection refused")
}

func serve(w http.ResponseWriter, r *http.Request) {
	parts := strings.Split(r.URL.Path, "/")
	verb, container := parts[1], parts[len(parts)-1]
	if verb == "portForward" {
		options, err := portforward.NewV4Options(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		portforward.ServePortForward(w, r, pod{}, "", "", options, patience, patience, portforward.SupportedProtocols)
		return
	}
	options, err := remotecommand.NewOptions(r)
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case verb == "attach":
		remotecommand.ServeAttach(w, r, pod{}, "", "", container, options, patience, patience, protocols.SupportedStreamingProtocols)
	default:
		remotecommand.ServeExec(w, r, pod{}, "", "", container, r.URL.Query()["command"], options, patience, patience, protocols.SupportedStreamingProtocols)
	}
}

func main() {
	server := httptest.NewTLSServer(http.HandlerFunc(serve))
	fmt.Println("listening on", server.Listener.Addr())
	select {}
}
