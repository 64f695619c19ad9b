// Prints the status that Flux gives each JSON object on standard input, one to a line.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/fluxcd/pkg/runtime/statusreaders"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func main() {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		var object unstructured.Unstructured
		if err := object.UnmarshalJSON(lines.Bytes()); err != nil {
			log.Fatal(err)
		}
		if object.GroupVersionKind().GroupKind().String() == "Job.batch" {
			fmt.Println(statusreaders.ComputeJobStatus(&object).Status)
		} else if result, err := status.Compute(&object); err == nil {
			fmt.Println(result.Status)
		} else {
			fmt.Println(status.UnknownStatus)
		}
	}
	if err := lines.Err(); err != nil {
		log.Fatal(err)
	}
}
