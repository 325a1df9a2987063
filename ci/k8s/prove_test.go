package k8s_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/imgtool/imgtool/shim/gate"
)

func TestProveManifestGivesEachNodeAReceiptThroughTheEntrypoint(t *testing.T) {
	sets := all[*appsv1.DaemonSet](load(t, "prove.yaml"))
	require.Len(t, sets, 1)
	pod := sets[0].Spec.Template
	requireRestricted(t, pod)
	assert.Equal(t, pod.Labels, sets[0].Spec.Selector.MatchLabels)
	assert.Equal(t, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, pod.Spec.Tolerations)

	require.Len(t, pod.Spec.Containers, 1)
	container := pod.Spec.Containers[0]
	assert.Empty(t, container.Command, "a command would replace the entrypoint")
	assert.Equal(t, []string{gate.Proofs, "--box=$(NODE_NAME)", "--image=" + container.Image, "--hold"}, container.Args)
	assert.ElementsMatch(t, []corev1.EnvVar{
		{Name: gate.EnvEgress, Value: "external"},
		{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}},
	}, container.Env)
}

func TestProveManifestClosesTheEgressThatItDeclares(t *testing.T) {
	objects := load(t, "prove.yaml")
	policies := all[*networkingv1.NetworkPolicy](objects)
	require.Len(t, policies, 1)
	assert.Equal(t, all[*appsv1.DaemonSet](objects)[0].Namespace, policies[0].Namespace)
	assert.Equal(t, networkingv1.NetworkPolicySpec{
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
	}, policies[0].Spec)
}
