package k8s_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper/link"
)

func keeperPods(t *testing.T) (keeper, agent corev1.PodTemplateSpec) {
	t.Helper()
	objects := load(t, "keeper.yaml")
	return all[*appsv1.Deployment](objects)[0].Spec.Template, all[*batchv1.Job](objects)[0].Spec.Template
}

func TestKeeperAndAgentAreRestricted(t *testing.T) {
	keeper, agent := keeperPods(t)
	requireRestricted(t, keeper)
	requireRestricted(t, agent)
}

func TestKeeperRunsFromTheAgentsImage(t *testing.T) {
	keeper, agent := keeperPods(t)
	require.Equal(t, agent.Spec.Containers[0].Image, keeper.Spec.Containers[0].Image)
	require.Equal(t, []string{gate.Keeper}, keeper.Spec.Containers[0].Command)
	require.Empty(t, agent.Spec.Containers[0].Command, "a command replaces the entrypoint")
}

func TestAgentHoldsOnlyTheKeepersToken(t *testing.T) {
	_, agent := keeperPods(t)
	require.Empty(t, agent.Spec.Volumes)
	require.False(t, *agent.Spec.AutomountServiceAccountToken)
	var names []string
	for _, variable := range agent.Spec.Containers[0].Env {
		names = append(names, variable.Name)
	}
	require.Equal(t, []string{gate.EnvEgress, link.EnvAddress, link.EnvToken}, names)
}

func TestAgentReachesOnlyTheKeeper(t *testing.T) {
	keeper, agent := keeperPods(t)
	selects := func(selector *metav1.LabelSelector, pod labels.Set) bool {
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		require.NoError(t, err)
		return parsed.Matches(pod)
	}
	for _, pod := range []labels.Set{agent.Labels, {}} {
		var rules []networkingv1.NetworkPolicyEgressRule
		for _, policy := range all[*networkingv1.NetworkPolicy](load(t, "keeper.yaml")) {
			if selects(&policy.Spec.PodSelector, pod) {
				require.Contains(t, policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress)
				require.False(t, selects(&policy.Spec.PodSelector, keeper.Labels))
				rules = append(rules, policy.Spec.Egress...)
			}
		}
		require.Len(t, rules, 1)
		require.Len(t, rules[0].To, 1)
		require.Len(t, rules[0].Ports, 1)
		peer := rules[0].To[0]
		require.Equal(t, networkingv1.NetworkPolicyPeer{PodSelector: peer.PodSelector}, peer)
		require.True(t, selects(peer.PodSelector, keeper.Labels))
		require.False(t, selects(peer.PodSelector, pod))
		require.Contains(t, keeper.Spec.Containers[0].Args, "--listen=:"+strconv.Itoa(rules[0].Ports[0].Port.IntValue()))
	}
}
