package tree

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"
)

const lower = "d usr | d usr/bin | f usr/bin/git old | f usr/bin/sh sh | s bin usr/bin"

func TestHowALaterLayerChangesAPath(t *testing.T) {
	const gone, disputed = "gone", "disputed"
	for _, c := range []struct{ name, layer, path, want string }{
		{"untouched", "f other x", "/bin/git", "old"},
		{"replaced", "f usr/bin/git new", "/bin/git", "new"},
		{"spelled with a slash", "f /usr/bin/git new", "/usr/bin/git", "new"},
		{"spelled with dots", "f ./usr//x/../bin/./git new", "/usr/bin/git", "new"},
		{"spelled from above the root", "f ../../usr/bin/git new", "/usr/bin/git", "new"},
		{"listed twice", "f usr/bin/git first | f /usr/bin/git second", "/usr/bin/git", "second"},
		{"whited out", "f usr/bin/.wh.git", "/usr/bin/git", gone},
		{"folder whited out", "f usr/.wh.bin", "/bin/git", gone},
		{"whited out, then added", "f usr/bin/.wh.git | f usr/bin/git new", "/usr/bin/git", "new"},
		{"opaque folder", "d usr/bin | f usr/bin/.wh..wh..opq | f usr/bin/sh new", "/usr/bin/git", gone},
		{"opaque marker last", "d usr/bin | f usr/bin/sh new | f usr/bin/.wh..wh..opq", "/usr/bin/sh", "new"},
		{"folder in a link's place", "d bin", "/bin/git", gone},
		{"file in a folder's place", "f usr/bin x", "/usr/bin/git", gone},
		{"hard link keeps a replaced target", "f a one | h b a | f a two", "/b", "one"},
		{"loop of links", "s a b | s b a", "/a", gone},
		{"link above the root", "s a ../../usr/bin/git", "/a", "old"},
		{"dots after a link", "s a bin/../bin/git", "/a", "old"},
		{"file as a folder", "s a usr/bin/git/", "/a", gone},
		{"neighbour of a disputed path", "f bin/git new", "/usr/bin/sh", "sh"},

		{"written through a link", "f bin/git new", "/usr/bin/git", disputed},
		{"whited out through a link", "f bin/.wh.git", "/usr/bin/git", disputed},
		{"link written through", "f bin/new x", "/bin/sh", disputed},
		{"added, then whited out", "f usr/bin/git new | f usr/bin/.wh.git", "/usr/bin/git", disputed},
		{"folder whited out, then added", "f usr/.wh.bin | d usr/bin", "/usr/bin/git", disputed},
		{"folder replaced, then added", "f usr/bin x | d usr/bin", "/usr/bin/git", disputed},
		{"opaque root", "f .wh..wh..opq", "/usr/bin/git", disputed},
		{"mode set through a hard link", "h x mode=0777 usr/bin/git", "/usr/bin/git", disputed},
		{"opaque by attribute", "d usr/bin x:trusted.overlay.opaque=y", "/usr/bin/git", disputed},
		{"redirected by attribute", "d usr/bin x:trusted.overlay.redirect=/x", "/usr/bin/git", disputed},
		{"re-owned by attribute", "d usr x:user.containers.override_stat=1000:1000:0755", "/usr/bin/git", disputed},
		{"owner past 32 bits", "d usr uid=4294968296", "/usr/bin/git", disputed},
		{"device for a whiteout", "c usr/bin/git", "/usr/bin/git", disputed},
		{"folder for a whiteout", "f usr/.wh.bin/x x", "/usr/bin/git", disputed},
		{"global header", "g usr/bin/git", "/usr/bin/git", disputed},
	} {
		t.Run(c.name, func(t *testing.T) {
			files := treeOf(t, lower, c.layer)
			route := files.Resolve(c.path)
			if c.want == disputed {
				require.NotNil(t, route.Dispute)
				require.Equal(t, 2, route.Dispute.Layer)
				return
			}
			require.Nil(t, route.Dispute)
			if c.want == gone {
				require.Nil(t, route.File)
				require.Equal(t, 2, route.Layer)
				return
			}
			contents, err := files.Contents(t.Context(), route.File)
			require.NoError(t, err)
			require.Equal(t, c.want, contents)
		})
	}
}

func TestALaterLayerEndsADispute(t *testing.T) {
	require.Nil(t, treeOf(t, lower, "f bin/git new", "d usr | d usr/bin | f usr/bin/git newer").Resolve("/usr/bin/git").Dispute)
}

func TestAnImpliedFolderThatMayInheritFromAHiddenOneIsDisputed(t *testing.T) {
	for _, first := range []string{"d etc | d etc/x uid=7", "d real | d real/x uid=7 | s etc real"} {
		require.NotNil(t, treeOf(t, first, "f .wh.etc", "d etc | f etc/x/file x").Resolve("/etc/x/file").Dispute, first)
	}
}

func TestEndSaysWhereAMissingFileWouldBeMade(t *testing.T) {
	require.Equal(t, "/usr/bin/new/file", treeOf(t, lower).Resolve("/bin/new/file").End)
}

func TestFindSeesWhatOnlyOneRuntimeShows(t *testing.T) {
	found := treeOf(t, lower, "f su mode=04755 x | f .wh.su").Find(func(_ string, a Access) bool { return a.Mode&fs.ModeSetuid != 0 })
	require.Len(t, found, 1)
	require.Equal(t, "/su", found[0].Path)
}

func TestLayersThatCantBeApplied(t *testing.T) {
	for layer, want := range map[string]string{
		"h a nowhere":                        "not a file of the image",
		"h a usr":                            "not a file of the image",
		"h a bin/../bin/git":                 "has .. in its target",
		"f usr/.wh..":                        "names no file",
		"f usr/.wh.":                         "names no file",
		"s . usr":                            "/ is not a folder",
		"s a a | f a/x x":                    "loop of links",
		"s a bin/../lib | f a/x x":           "follow in different ways",
		"s a bin | s bin/b ../x | f a/b/y y": "follow in different ways",
	} {
		_, err := new(Reader).Read(t.Context(), imageOf(t, lower, layer), "")
		var corrupt *LayerError
		require.ErrorAs(t, err, &corrupt, layer)
		require.True(t, corrupt.Corrupt)
		require.Equal(t, 2, corrupt.Number)
		require.ErrorContains(t, err, want)
	}
}
