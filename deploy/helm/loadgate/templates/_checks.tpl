{{/*
Refuses a policy with one of the usual mistakes, in the words of `loadgate check`, before anything is installed.
files/policy-keys.yaml lists the keys and the presets' metrics. A test keeps it equal to what the services read.
*/}}
{{- define "loadgate.checkPolicy" -}}
{{- $text := include "loadgate.policy" . }}
{{- $policy := fromYaml $text }}
{{- $known := .Files.Get "files/policy-keys.yaml" | fromYaml }}
{{- if and $policy.Error (not (regexMatch "[\\x00\\x{FFFD}]" $text)) }}
{{- fail (printf "policy: not valid YAML: %s" $policy.Error) }}
{{- end }}
{{- if or (hasKey $policy "preset") (eq (toString $policy.kind) "LoadPolicy") }}
{{- include "loadgate.checkValue" (list $known "" "Policy" $policy) }}
{{- $moves := get ($policy.relief | default dict) "maxMoves" | toString }}
{{- if and (regexMatch "[0-9]" $moves) (or (lt (float64 $moves) 1.0) (gt (float64 $moves) 100.0)) }}
{{- fail "policy: relief.maxMoves: must be from 1 to 100; to move nothing, set mode: shadow" }}
{{- end }}
{{- $preset := get $known.presets (toString $policy.preset) | default dict }}
{{- $shares := dict }}
{{- range $name, $metric := merge (dict) ($policy.metrics | default dict | deepCopy) (deepCopy $preset) }}
{{- $own := get ($policy.metrics | default dict) $name }}
{{- if and $metric (not (kindIs "invalid" $own)) }}
{{- range $key, $value := $own | default dict }}{{ $_ := set $metric $key $value }}{{ end }}
{{- if not (or $metric.query $metric.source (hasKey $preset $name)) }}
{{- fail (printf "policy: metrics.%s.query: is required; add it, or source: metrics-server" $name) }}
{{- end }}
{{- if or $metric.resource $metric.deviationOf (float64 $metric.weight) (contains "%" (toString $metric.threshold)) }}
{{- include "loadgate.checkValue" (list $known (printf "metrics.%s.threshold" $name) "share" $metric.threshold) }}
{{- end }}
{{- $_ := set $shares $name (or $metric.resource $metric.deviationOf (float64 $metric.weight) (contains "%" (toString $metric.threshold))) }}
{{- if and $metric.maxAge (lt (include "loadgate.milliseconds" $metric.maxAge | int64) (mul 2 (include "loadgate.milliseconds" ($metric.period | default "1m")))) }}
{{- fail (printf "policy: metrics.%s.maxAge: must be at least 2 × period, or readings expire in use" $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $list := list "pools" "classes" }}
{{- range $index, $entry := get $policy $list | default list }}
{{- range $name, $threshold := $entry.thresholds }}
{{- $path := printf "%s[%d].thresholds.%s" $list $index $name }}
{{- if not (hasKey $shares $name) }}
{{- fail (printf "policy: %s: names no metric; choose from %s" $path (keys $shares | sortAlpha | join ", ")) }}
{{- end }}
{{- include "loadgate.checkValue" (list $known $path (ternary "share" "amount" (not (not (get $shares $name)))) $threshold) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list known path kind value). The kind is a section's name, or one of those below. */}}
{{- define "loadgate.checkValue" -}}
{{- $known := first . }}{{ $path := index . 1 }}{{ $kind := index . 2 }}{{ $value := last . }}
{{- $text := toString $value | trim }}
{{- $problem := "" }}
{{- if kindIs "invalid" $value }}
{{- else if hasPrefix "one of " $kind }}
{{- $choices := trimPrefix "one of " $kind }}
{{- if not (has $text (splitList ", " $choices)) }}{{ $problem = printf "%q is not known here; choose from %s" $text $choices }}{{ end }}
{{- else if hasPrefix "list of " $kind }}
{{- if not (kindIs "slice" $value) }}{{ $problem = "must be a list" }}{{ else }}
{{- range $index, $each := $value }}{{ include "loadgate.checkValue" (list $known (printf "%s[%d]" $path $index) (trimPrefix "list of " $kind) $each) }}{{ end }}
{{- end }}
{{- else if or (hasPrefix "map of " $kind) (hasKey $known.sections $kind) }}
{{- if not (kindIs "map" $value) }}{{ $problem = "must be a mapping" }}{{ else }}
{{- $keys := get $known.sections $kind }}
{{- range $key, $each := $value }}
{{- $inner := list $path $key | compact | join "." }}
{{- if not $keys }}
{{- include "loadgate.checkValue" (list $known $inner (trimPrefix "map of " $kind) $each) }}
{{- else if hasKey $keys $key }}
{{- include "loadgate.checkValue" (list $known $inner (get $keys $key) $each) }}
{{- else if not (hasPrefix "x-" $inner) }}
{{- fail (printf "policy: %s: unknown key; choose from %s" $inner (keys $keys | sortAlpha | join ", ")) }}
{{- end }}
{{- end }}
{{- end }}
{{- else if eq $kind "duration" }}
{{- if regexMatch "^[1-9][0-9]*$" $text }}{{ $problem = printf "%s has no unit; did you mean \"%ss\" or \"%sm\"?" $text $text $text }}
{{- else if not (regexMatch "^(0|([0-9]+(ms|[ywdhms]) ?)+)$" $text) }}
{{- $problem = printf "%q is not a duration; write whole numbers with units, largest first: 30s, 5m, 1h30m" $text }}
{{- end }}
{{- else if has $kind (list "share" "amount" "number") }}
{{- $number := trimSuffix "%" $text | trim }}
{{- if not (regexMatch "^[+-]?[0-9.]+([eE][+-]?[0-9]+)?$" $number) }}{{ $problem = printf "%q is not a number; write it like 0.7 or 1e9" $text }}
{{- else if ne $kind "share" }}
{{- else if lt (float64 $number) 0.0 }}{{ $problem = "a share cannot be negative; write 0% to 100%" }}
{{- else if hasSuffix "%" $text }}
{{- if gt (float64 $number) 100.0 }}{{ $problem = printf "%s is more than the whole; write at most 100%%" $text }}{{ end }}
{{- else if gt (float64 $number) 1.0 }}{{ $problem = printf "%s is not a share between 0 and 1; did you mean \"%s%%\"?" $text $text }}
{{- end }}
{{- end }}
{{- with $problem }}{{ fail (printf "policy: %s: %s" $path .) }}{{ end }}
{{- end -}}

{{- define "loadgate.milliseconds" -}}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000 "w" 604800000 "y" 31536000000 }}
{{- $sum := 0 }}
{{- range regexFindAll "[0-9]+[a-z]+" (toString .) -1 }}
{{- $sum = add $sum (mul (regexFind "[0-9]+" . | float64) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- $sum -}}
{{- end -}}
