package layers

import (
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/imgtool/imgtool/layers/internal/rawconfig"
)

// WithConfig is mutate.Config, but keeps the fields that v1.Config lacks.
func WithConfig(image v1.Image, config v1.Config) (v1.Image, error) {
	changed, err := mutate.Config(image, config)
	if err != nil {
		return nil, err
	}
	return rawconfig.Keep(image, changed)
}
