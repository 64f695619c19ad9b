package sheaf_test

import (
	"encoding/json"
	"testing"

	sheaf "sheaf.dev/go"
)

func TestFluxObjectsAreNotTakenForConsumers(t *testing.T) {
	sent := `{"agent": "default", "target": {"flux": {"kind": "Kustomization", "name": "shop"}}, "dependsOn": [
		{"name": "a"}, {"kind": "HelmRelease", "namespace": "data", "name": "db"}, {"kind": "Consumer", "name": "b"}]}`
	var spec, again sheaf.ConsumerSpec
	must(t, json.Unmarshal([]byte(sent), &spec))
	equal(t, spec, sheaf.ConsumerSpec{
		DependsOn:     []sheaf.Key{{Name: "a"}, {Name: "b"}},
		DependsOnFlux: []sheaf.FluxRef{{Kind: "HelmRelease", Namespace: "data", Name: "db"}},
		FluxTarget:    &sheaf.FluxRef{Kind: "Kustomization", Name: "shop"},
		Agent:         "default",
	})

	saved, err := json.Marshal(spec)
	must(t, err)
	must(t, json.Unmarshal(saved, &again))
	equal(t, again, spec)
}
