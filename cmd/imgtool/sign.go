package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/shim/oneline"
)

func signCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sign IMAGE --key FILE",
		Short: "Sign an image in a registry or an OCI layout, as cosign does",
		Long: `Sign an image's index, if it has one, and each platform's manifest, and store the signatures beside
the image, whose digests stay the same. The key's password is in ` + signing.PasswordVariable + `.
It runs none of the checks of imgtool verify, and contacts no transparency log.`,
		Example: `  imgtool sign out/sandbox --key team.key
  imgtool verify out/sandbox --signed-by team.pub`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := loadKeyFlag(cmd, "key", signing.LoadPrivate)
			if err != nil {
				return err
			} else if key == nil {
				return errors.New("name the private key with --key FILE; imgtool keygen makes one")
			}
			digests, err := store.Sign(cmd.Context(), args[0], key)
			for _, digest := range digests {
				fmt.Fprintln(cmd.OutOrStdout(), "signed", oneline.Text(args[0]), digest)
			}
			return err
		},
	}
	cmd.Flags().String("key", "", "sign with the private key in `FILE`")
	return cmd
}

func addSignedByFlag(cmd *cobra.Command) {
	cmd.Flags().Var(&soleKey{}, "signed-by", "require a signature by the public key in `FILE`")
}

// soleKey is a flag that refuses a second value, which would silently replace the first requirement.
type soleKey struct{ path *string }

func (k *soleKey) Type() string { return "string" }

func (k *soleKey) String() string { return *cmp.Or(k.path, new("")) }

func (k *soleKey) Set(path string) error {
	if k.path != nil && *k.path != path {
		return errors.New("give one key; to require two, run imgtool verify with each")
	}
	k.path = &path
	return nil
}

// loadKeyFlag loads the key that a flag names, and returns nil without the flag. An empty name is an
// error, because an unset variable in a CI script must not drop the signature or its check.
func loadKeyFlag[K any](cmd *cobra.Command, name string, load func(path string) (*K, error)) (*K, error) {
	flag := cmd.Flag(name)
	if !flag.Changed {
		return nil, nil //nolint:nilnil // no key was asked for
	}
	key, err := load(flag.Value.String())
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", name, err)
	}
	return key, nil
}
