package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/shim/oneline"
)

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen NAME",
		Short: "Make a pair of signing keys",
		Long: `Write the private key NAME.key and the public key NAME.pub, in cosign's formats. The private key
is encrypted with the password in ` + signing.PasswordVariable + `, which may be empty. No file is overwritten.`,
		Example: `  imgtool keygen team`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			if err := signing.Generate(name); err != nil {
				return err
			}
			if os.Getenv(signing.PasswordVariable) == "" {
				cmd.PrintErrln("imgtool:", signing.PasswordVariable, "is empty, so whoever can read the private key's file can sign")
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), oneline.Text(fmt.Sprintf("wrote %s.key, to keep secret, and %s.pub, to hand out", name, name)))
			return err
		},
	}
}
