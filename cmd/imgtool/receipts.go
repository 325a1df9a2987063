package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/shim/receipt"
	"github.com/imgtool/imgtool/verify/clearance"
)

// sameImage is the value of --image when it names none.
const sameImage = "same"

type receiptsFlags struct {
	boxes                             []string
	maxAge, format, html, image, keys string
	acceptDeclaredEgress              bool
	// imageAt is the place among the arguments of the word after a bare --image, or -1.
	imageAt int
}

func receiptsCommand() *cobra.Command {
	flags := &receiptsFlags{imageAt: -1}
	command := &cobra.Command{
		Use:   "receipts DIR --boxes A,B,C",
		Short: "Show rules against boxes, and whether every box is cleared",
		Long: `Read DIR/NAME.json for every named box, and work the verdict out from the proofs in them.
With --keys, a receipt counts only if its own box signed it. Nothing here switches anything on.

Exit codes: 0 every box has a complete, passing, recent receipt for the same gate and policy,
1 some box has not, 2 could not check.`,
		RunE: flags.run,
	}
	set := command.Flags()
	set.StringArrayVar(&flags.boxes, "boxes", nil, "the `NAMES` of all boxes that have to be cleared, with commas between")
	set.StringVar(&flags.maxAge, "max-age", "7d", "the greatest `AGE` of a receipt, such as 90m, 12h or 7d")
	set.BoolVar(&flags.acceptDeclaredEgress, "accept-declared-egress", false, "take a launcher's word that egress is closed")
	set.StringVar(&flags.format, "format", "text", "text, markdown or json")
	set.StringVar(&flags.keys, "keys", "", "demand that each receipt is signed by its box's key, which is BOX.pub in `DIR`")
	set.StringVar(&flags.html, "html", "", "also write one self-contained page to `FILE`")
	set.Func("image", "demand that all boxes proved one image; with an `IMAGE` or a digest, that one", func(value string) error {
		if flags.image = value; value == sameImage {
			flags.imageAt = set.NArg()
		} else if value == "" {
			return errors.New("name an image or a digest")
		}
		return nil
	})
	set.Lookup("image").NoOptDefVal = sameImage
	return command
}

func (f *receiptsFlags) run(cmd *cobra.Command, args []string) error {
	// A flag whose value is optional leaves "--image VALUE" among the arguments.
	if len(args) == 2 && f.imageAt >= 0 && f.imageAt < 2 {
		f.image = args[f.imageAt]
		args = slices.Delete(args, f.imageAt, f.imageAt+1)
	}
	if len(args) != 1 {
		return fmt.Errorf("name one folder of receipts, and put commas but no spaces between the boxes; see %s --help", cmd.CommandPath())
	}
	render, known := map[string]func(*clearance.Table) []byte{
		"text": (*clearance.Table).Text, "markdown": (*clearance.Table).Markdown, "json": (*clearance.Table).JSON,
	}[f.format]
	if !known {
		return fmt.Errorf("unknown format %q; choose text, markdown or json, and use --html FILE for a page", f.format)
	}
	if cmd.Flags().Changed("keys") && f.keys == "" {
		return errors.New("--keys needs a folder that holds BOX.pub for each box")
	}
	terms, err := f.terms(cmd.Context(), cmd.Flags().Changed("image"))
	if err != nil {
		return err
	}
	table, err := clearance.Assess(args[0], terms)
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("html") {
		if err := writePage(f.html, table); err != nil {
			return fmt.Errorf("writing the page %q: %w", f.html, err)
		}
	}
	if _, err := cmd.OutOrStdout().Write(render(table)); err != nil || table.Cleared() {
		return err
	}
	return checkFailed
}

func (f *receiptsFlags) terms(ctx context.Context, oneImage bool) (terms clearance.Terms, err error) {
	terms = clearance.Terms{Now: time.Now(), AcceptDeclaredEgress: f.acceptDeclaredEgress, SameImage: oneImage, Keys: f.keys}
	if list := strings.Join(f.boxes, ","); list != "" {
		for name := range strings.SplitSeq(list, ",") {
			terms.Boxes = append(terms.Boxes, strings.TrimSpace(name))
		}
	}
	if terms.MaxAge, err = clearance.ParseAge(f.maxAge); err != nil {
		return terms, fmt.Errorf("--max-age: %w", err)
	}
	if oneImage && f.image != sameImage {
		if terms.Images, err = imageDigests(ctx, f.image); err != nil {
			return terms, fmt.Errorf("--image: %w", err)
		}
	}
	return terms, nil
}

// imageDigests opens an image only if its name holds no digest.
func imageDigests(ctx context.Context, image string) ([]string, error) {
	if digest := image[strings.LastIndex(image, "@")+1:]; receipt.IsDigest(digest) {
		return []string{digest}, nil
	}
	if strings.HasPrefix(image, "sha256:") {
		return nil, fmt.Errorf("%q is not a whole digest, which has 64 lower-case hex digits", image)
	}
	source, err := store.Open(ctx, image, store.Options{})
	if err != nil {
		return nil, err
	}
	defer source.Close()
	var digests []string
	for _, platform := range source.Images {
		digest, err := platform.Digest()
		if err != nil {
			return nil, err
		}
		digests = append(digests, digest.String())
	}
	return digests, nil
}

func writePage(path string, table *clearance.Table) error {
	page, err := table.Page()
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, page, 0o644)
}
