package kube

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/launch"
)

// object is an object of the Kubernetes API, or a part of one.
type object = map[string]any

// Every object of a run has the run's name as a label, and each pod its role too.
const (
	runLabel   = "dev.deny-gate.run"
	roleLabel  = "dev.deny-gate.role"
	agentRole  = "agent"
	keeperRole = "keeper"
	// imageAnnotation is the image as the user named it. Only a named run's Job has it.
	imageAnnotation = "dev.deny-gate.image"
)

// The keeper's pod.
const (
	keeperPort, canaryPort = 8686, 8687
	policyFolder           = "/etc/keeper/policy"
	secretFolder           = "/etc/keeper/secrets"
	stateFolder            = "/tmp"
	controlSocket          = stateFolder + "/control.sock"
	policyKey, tokenKey    = "policy.yaml", "token"
)

// graceSeconds lies between SIGTERM and the kill.
const graceSeconds = 10

func agentName(run string) string  { return "imgtool-agent-" + run }
func keeperName(run string) string { return "imgtool-keeper-" + run }

// manifests describes the objects of one run.
type manifests struct {
	*Engine
	name   string
	launch engine.Launch
	files  files
	// owner is the UID of the agent's Job, once that exists. The Job owns the rest because it ends only after
	// the agent's pod, which so keeps its NetworkPolicy to the last.
	owner string
}

func (m *manifests) labels(role string) map[string]string {
	return map[string]string{runLabel: m.name, roleLabel: role}
}

func (m *manifests) object(apiVersion, kind, name, role string, body object) object {
	metadata := object{"name": name, "labels": m.labels(role)}
	set(metadata, "namespace", m.Namespace, m.Namespace != "")
	if m.owner != "" {
		metadata["ownerReferences"] = []object{{"apiVersion": "batch/v1", "kind": "Job", "name": agentName(m.name), "uid": m.owner}}
	}
	maps.Copy(body, object{"apiVersion": apiVersion, "kind": kind, "metadata": metadata})
	return body
}

// networkPolicies let the agent reach its keeper and nothing else, and let nothing else reach either. The
// keeper admits the agent on both ports, so only the agent's own policy closes the canary.
func (m *manifests) networkPolicies() []object {
	pods := func(role string) object { return object{"matchLabels": m.labels(role)} }
	tcp := func(port int) object { return object{"protocol": "TCP", "port": port} }
	return []object{
		m.object("networking.k8s.io/v1", "NetworkPolicy", agentName(m.name), agentRole, object{"spec": object{
			"podSelector": pods(agentRole), "policyTypes": []string{"Ingress", "Egress"},
			"egress": []object{{"to": []object{{"podSelector": pods(keeperRole)}}, "ports": []object{tcp(keeperPort)}}},
		}}),
		m.object("networking.k8s.io/v1", "NetworkPolicy", keeperName(m.name), keeperRole, object{"spec": object{
			"podSelector": pods(keeperRole), "policyTypes": []string{"Ingress"},
			"ingress": []object{{"from": []object{{"podSelector": pods(agentRole)}}, "ports": []object{tcp(keeperPort), tcp(canaryPort)}}},
		}}),
	}
}

// keeperObjects are all but the agent's Job and the Secrets. With the Service the keeper has an address
// before it has a pod, so both pods start at once.
func (m *manifests) keeperObjects() []object {
	name := keeperName(m.name)
	return append(m.networkPolicies(),
		m.object("v1", "ConfigMap", name, keeperRole, object{"immutable": true, "data": m.files.texts}),
		m.object("v1", "Service", name, keeperRole, object{"spec": object{
			"selector": m.labels(keeperRole), "publishNotReadyAddresses": true,
			"ports": []object{{"name": "keeper", "port": keeperPort}, {"name": "canary", "port": canaryPort}},
		}}),
		m.object("v1", "Pod", name, keeperRole, object{"spec": m.keeperPod()}),
	)
}

// secret's values are bytes, which JSON turns into the base64 that the API wants.
func (m *manifests) secret(name, role string, data map[string][]byte) object {
	return m.object("v1", "Secret", name, role, object{"immutable": true, "data": data})
}

// pod returns what both pods share, which is all that the restricted Pod Security profile asks for.
func (m *manifests) pod(container, security object) object {
	maps.Copy(security, object{"runAsNonRoot": true, "seccompProfile": object{"type": "RuntimeDefault"}})
	container["securityContext"] = object{"allowPrivilegeEscalation": false, "capabilities": object{"drop": []string{"ALL"}}}
	container["terminationMessagePolicy"] = "FallbackToLogsOnError"
	nodes := map[string]string{"kubernetes.io/arch": m.Architecture, "kubernetes.io/os": "linux"}
	maps.Copy(nodes, m.NodeSelector)
	spec := object{
		"containers": []object{container}, "securityContext": security, "nodeSelector": nodes, "restartPolicy": "Never",
		"automountServiceAccountToken": false, "enableServiceLinks": false, "terminationGracePeriodSeconds": graceSeconds,
	}
	if m.Node != nil {
		// An agent's pod may tolerate a taint, so such a node is proved too.
		spec["nodeName"], spec["tolerations"] = m.Node.Metadata.Name, []object{{"operator": "Exists"}}
	}
	return spec
}

func (m *manifests) keeperPod() object {
	command := []string{
		gate.Keeper, "--run=" + m.name, "--policy=" + policyFolder + "/" + policyKey, "--token-file=" + secretFolder + "/" + tokenKey,
		fmt.Sprint("--listen=:", keeperPort), fmt.Sprint("--canary=:", canaryPort), "--audit=" + stateFolder + "/audit.jsonl", "--print-audit",
		"--state=" + stateFolder,
	}
	if m.DryRun == nil {
		command = append(command, "--control="+controlSocket)
	}
	spec := m.pod(object{
		"name": keeperRole, "image": m.KeeperImage, "command": command, "workingDir": "/",
		"resources": object{"requests": object{"cpu": "10m", "memory": "64Mi"}},
		"volumeMounts": []object{
			{"name": "policy", "mountPath": policyFolder, "readOnly": true},
			{"name": "secrets", "mountPath": secretFolder, "readOnly": true},
			{"name": "state", "mountPath": stateFolder},
		},
	}, object{})
	spec["volumes"] = []object{
		{"name": "policy", "configMap": object{"name": keeperName(m.name)}},
		{"name": "secrets", "secret": object{"secretName": keeperName(m.name)}},
		{"name": "state", "emptyDir": object{}},
	}
	return spec
}

// agentJob returns the Job with these settings. env is added to the variables of the agent's Secret.
func (m *manifests) agentJob(settings object, env ...object) object {
	l := m.launch
	volumes, mounts := m.files.volumes(keeperName(m.name), l.Limits.ShmSize)
	container := object{
		"name": agentRole, "image": m.Image, "volumeMounts": mounts,
		"envFrom": []object{{"secretRef": object{"name": agentName(m.name)}}},
		"env":     append([]object{{"name": gate.EnvEgress, "value": launch.EgressNetworkPolicy}}, env...),
	}
	set(container, "command", literal(l.Entrypoint), l.Entrypoint != nil)
	set(container, "args", literal(l.Command), len(l.Command) > 0)
	set(container, "workingDir", l.WorkDir, l.WorkDir != "")
	limits := object{}
	set(limits, "memory", strconv.FormatInt(l.Limits.Memory, 10), l.Limits.Memory > 0)
	set(limits, "cpu", fmt.Sprintf("%.0fm", l.Limits.CPUs*1000), l.Limits.CPUs > 0)
	set(container, "resources", object{"limits": limits}, len(limits) > 0)

	// The entrypoint answers DNS, and listens on the allowed hosts' ports.
	security := object{"sysctls": []object{{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}}}
	var uid, gid int
	if _, err := fmt.Sscanf(l.User, "%d:%d", &uid, &gid); err == nil {
		security["runAsUser"], security["runAsGroup"] = uid, gid
	}
	spec := m.pod(container, security)
	maps.Copy(spec, object{
		"volumes": volumes, "hostname": "sandbox", "dnsPolicy": "None", "dnsConfig": object{"nameservers": []string{"127.0.0.86"}},
		"enableServiceLinks": m.DryRun != nil,
	})
	set(spec, "runtimeClassName", m.RuntimeClass, m.RuntimeClass != "")
	set(spec, "activeDeadlineSeconds", int64(math.Ceil(m.Timeout.Seconds())), m.Timeout > 0)

	maps.Copy(settings, object{
		"backoffLimit": 0, "podReplacementPolicy": "Failed",
		"template": object{"metadata": object{"labels": m.labels(agentRole)}, "spec": spec},
	})
	return m.object("batch/v1", "Job", agentName(m.name), agentRole, object{"spec": settings})
}

// agentVariables keeps the last value of each variable.
func (m *manifests) agentVariables(more ...string) map[string][]byte {
	variables := map[string][]byte{}
	for _, entry := range slices.Concat(m.launch.Env, more) {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = []byte(value)
	}
	return variables
}

// keeperAddress brackets the host, which suits IPv4 and IPv6.
func keeperAddress(host string) string {
	return fmt.Sprintf("%s=[%s]:%d", link.EnvAddress, host, keeperPort)
}

func set(in object, key string, value any, isWanted bool) {
	if isWanted {
		in[key] = value
	}
}

// literal keeps Kubernetes from expanding $(NAME) and $$ in a command.
func literal(words []string) (escaped []string) {
	for _, word := range words {
		escaped = append(escaped, strings.ReplaceAll(word, "$", "$$"))
	}
	return escaped
}
