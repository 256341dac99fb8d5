{{- /* Helm never upgrades what is in crds/, and under an older CRD the server would drop what the operator stores. */}}
{{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
{{- $wanted := $.Files.Get $path | fromYaml }}
{{- with lookup $wanted.apiVersion $wanted.kind "" $wanted.metadata.name }}
{{- if ne (toJson (first .spec.versions).schema) (toJson (first $wanted.spec.versions).schema) }}
{{- fail (printf "the CRD %s is not this release's; first run `reconciler install --install-scope crds`" .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
