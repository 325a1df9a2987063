package run

import (
	"context"
	"errors"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/receipt"
	"github.com/imgtool/imgtool/verify/prove"
)

// nodesAtOnce bounds the kubectl processes and the scratch upstreams on this machine.
const nodesAtOnce = 8

// Prove is prove.Image for each selected node, or only for the one that options.Box names. The receipts are in
// the nodes' order. A node that can't run the proofs gets a failing one.
func (c ClusterOptions) Prove(ctx context.Context, image string, options prove.Options) (receipts []*receipt.Receipt, err error) {
	if options.Gate != nil {
		return nil, errors.New("--mount-gate does not work on Kubernetes: a pod can't see this machine's files; add the gate with imgtool harden")
	}
	eng := c.engine()
	if eng.Cluster, err = eng.Fixed(ctx); err != nil {
		return nil, err
	}
	nodes, err := eng.Nodes(ctx, c.NodeSelector, options.Box)
	if err != nil {
		return nil, err
	}
	source, err := c.pin(ctx, eng, image, options.Stderr, func(string, v1.Image) error { return nil })
	if err != nil {
		return nil, err
	}
	defer source.Close()

	receipts, options.Reader = make([]*receipt.Receipt, len(nodes)), new(tree.Reader)
	var proving errgroup.Group
	proving.SetLimit(nodesAtOnce)
	for i, node := range nodes {
		onNode, options := *eng, options
		onNode.Node, options.Box, options.Engine = &node, node.Metadata.Name, &onNode
		proving.Go(func() (err error) {
			receipts[i], err = prove.Image(ctx, source.Images[0], options)
			return err
		})
	}
	return receipts, proving.Wait()
}
