package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Node is a machine of the cluster.
type Node struct {
	Metadata metadata
	Status   struct {
		Conditions []condition
		NodeInfo   struct{ Architecture, KubeletVersion, ContainerRuntimeVersion string }
	}
}

// Nodes returns the nodes that have these labels, or of those only the named one.
func (c Cluster) Nodes(ctx context.Context, labels map[string]string, name string) ([]Node, error) {
	var selector []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		selector = append(selector, key+"="+labels[key])
	}
	var list struct{ Items []Node }
	if err := c.get(ctx, &list, "nodes", "--selector="+strings.Join(selector, ",")); err != nil {
		return nil, err
	}
	nodes := slices.DeleteFunc(list.Items, func(n Node) bool { return name != "" && n.Metadata.Name != name })
	if len(nodes) == 0 {
		return nil, errors.New("no node is selected; kubectl get nodes --show-labels lists them")
	}
	return nodes, nil
}

// obstacle says why a pod for that architecture would wait for the node in vain.
func (n *Node) obstacle(architecture string) error {
	if _, isReady := conditionOf(n.Status.Conditions, "Ready", "True"); !isReady {
		return errors.New("the node is not ready")
	}
	if own := n.Status.NodeInfo.Architecture; own != architecture {
		return fmt.Errorf("the node is %s, and the image %s; prove it with --platform linux/%[1]s", own, architecture)
	}
	return nil
}
