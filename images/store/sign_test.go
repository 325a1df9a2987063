package store

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	ggcr "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/internal/signing"
)

var keys = sync.OnceValue(func() (keys [2]*signing.PrivateKey) {
	for i := range keys {
		dir := must(os.MkdirTemp("", "key"))
		defer os.RemoveAll(dir)
		keys[i] = must(signing.LoadPrivate(must(dir+"/a.key", signing.Generate(dir+"/a"))))
	}
	return keys
})

var claim = Attestation{"https://example.com/claim", json.RawMessage(`{"a":1}`)}

// memoryRegistry serves a registry, whose requests pass through intercept if that is not nil.
func memoryRegistry(t *testing.T, referrersAPI bool, intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)) string {
	handler := ggcr.New(ggcr.WithReferrersSupport(referrersAPI), ggcr.Logger(log.New(io.Discard, "", 0)))
	if next := handler; intercept != nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, next) })
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func signatureError(t *testing.T, image string, key *signing.PrivateKey) error {
	t.Helper()
	_, err := SignedBy(openAll(t, image, "linux/amd64")[0], key.Public())
	return err
}

func TestASignatureIsOfOneImageAndOneKey(t *testing.T) {
	ours, theirs := keys()[0], keys()[1]
	t.Chdir(t.TempDir())
	for _, place := range []string{"oci:a", "oci:b:v1", memoryRegistry(t, true, nil) + "/a", memoryRegistry(t, false, nil) + "/a"} {
		for _, images := range [][]v1.Image{{randomImage("amd64")}, {randomImage("arm64"), randomImage("amd64")}} {
			// The second round replaces a signed image.
			require.ErrorIs(t, signatureError(t, saveTo(t, place, images...), ours), ErrUnsigned, place)
			must(Sign(t.Context(), place, theirs))
			require.ErrorContains(t, signatureError(t, place, ours), "signed by another key", place)
			digests := must(Sign(t.Context(), place, ours))
			assert.Len(t, digests, 2*len(images)-1)
			for _, image := range openAll(t, place, "") {
				assert.Equal(t, digests[0], must(SignedBy(image, ours.Public())), place)
			}
			assert.NoError(t, signatureError(t, saveTo(t, place, images...), theirs), place)
			assert.NoError(t, signatureError(t, saveTo(t, place, images[len(images)-1]), ours), "a platform's own signature")
		}
	}
}

func TestWhatIsNoSignature(t *testing.T) {
	key, image := keys()[0], randomImage("amd64")
	subject, other := *must(partial.Descriptor(image)), *must(partial.Descriptor(randomImage("amd64")))
	signed := must(signAll(key, []v1.Descriptor{subject, other}, []Attestation{claim}))
	for want, bundle := range map[string][]byte{
		"signed for something other than":       signed[1].bundle,
		`signed as "https://example.com/claim"`: signed[2].bundle,
		"not a Sigstore bundle":                 []byte("text"),
		"too large":                             make([]byte, maxSignature+1),
	} {
		// Only the bundle is signed, so its manifest may call it a signature of anything.
		dir := saveTo(t, t.TempDir(), image)
		require.NoError(t, attachToLayout(t.Context(), dir, subject.Digest, []referrer{must(newReferrer(subject, signaturePredicate, bundle))}))
		err := signatureError(t, dir, key)
		assert.ErrorIs(t, err, ErrUnsigned)
		assert.ErrorContains(t, err, want)
		must(Sign(t.Context(), dir, key))
		assert.NoError(t, signatureError(t, dir, key), "it hides no real one")
	}
	_, err := SignedBy(image, key.Public())
	assert.ErrorIs(t, err, ErrUnsigned)
}

func TestASignatureCoversNoNeighbourAndNoLaterImageOfItsTag(t *testing.T) {
	key, signed, unsigned := keys()[0], randomImage("amd64"), randomImage("amd64")
	dir := withIndex(t, []v1.Image{signed, unsigned}, func(dir string, entries []v1.Descriptor) []v1.Descriptor {
		must(Sign(t.Context(), "oci:"+dir+":0", key))
		return entries
	})
	tag := saveTo(t, memoryRegistry(t, true, nil)+"/app", unsigned)
	opened := append(openAll(t, dir, ""), openAll(t, tag, "")...)
	require.NoError(t, SaveSigned(t.Context(), tag, []v1.Image{signed}, key, nil, Options{}))
	for i, want := range []error{nil, ErrUnsigned, ErrUnsigned} {
		_, err := SignedBy(opened[i], key.Public())
		assert.ErrorIs(t, err, want, i)
	}
}

func TestSaveSigned(t *testing.T) {
	key, images := keys()[0], []v1.Image{randomImage("amd64"), randomImage("arm64")}
	t.Chdir(t.TempDir())
	for _, place := range []string{"oci:a", "oci-archive:b", memoryRegistry(t, false, nil) + "/a"} {
		require.NoError(t, SaveSigned(t.Context(), place, images, key, []Attestation{claim}, Options{}))
		source := must(Open(t.Context(), place, Options{}))
		index := must(SignedBy(source.Images[1], key.Public()))
		assert.Len(t, must(source.Images[0].(*storedImage).contents.referrers(index)), 2, place)
		require.NoError(t, source.Close())
	}
	before := snapshot("a")
	require.NoError(t, SaveSigned(t.Context(), "oci:a", images, key, []Attestation{claim}, Options{}))
	must(Sign(t.Context(), "oci:a", key))
	assert.Equal(t, before, snapshot(strings.TrimPrefix(saveTo(t, "oci:a", images...), "oci:")), "the same again adds and drops nothing")

	// Replacing an image removes its referrers, and keeps those of the layout's other tags.
	kept, next := randomImage("amd64"), randomImage("amd64")
	for _, dir := range []string{"a", "fresh"} {
		require.NoError(t, SaveSigned(t.Context(), "oci:"+dir+":kept", []v1.Image{kept}, key, nil, Options{}))
		saveTo(t, "oci:"+dir, next)
	}
	assert.Equal(t, folderBlobs("fresh")(), folderBlobs("a")())
	assert.NoError(t, signatureError(t, "oci:a:kept", key))

	for _, place := range []string{"docker-archive:c", "docker-daemon:app", "containers-storage:app"} {
		assert.ErrorContains(t, SaveSigned(t.Context(), place, images[:1], key, nil, Options{}), "can't hold a signature")
	}
	assert.ErrorContains(t, signatureError(t, saveTo(t, "docker-archive:c", images[0]), key), "only a registry, an OCI layout or an OCI archive")
	_, err := Sign(t.Context(), "oci-archive:b", key)
	assert.ErrorContains(t, err, "an archive can't be signed")
}

func TestARegistryThatFailsOnSignatures(t *testing.T) {
	host := memoryRegistry(t, true, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/referrers/") {
			w.WriteHeader(http.StatusForbidden)
		} else {
			next.ServeHTTP(w, r)
		}
	})
	key, first := keys()[0], randomImage("amd64")
	tag := saveTo(t, host+"/app", first)
	require.Error(t, SaveSigned(t.Context(), tag, []v1.Image{randomImage("amd64")}, key, nil, Options{}))
	assertSameContents(t, first, openAll(t, tag, ""))
	err := signatureError(t, tag, key)
	assert.ErrorContains(t, err, "HTTP 403")
	assert.NotErrorIs(t, err, ErrUnsigned)
}

func TestOtherToolsOpenASignedLayout(t *testing.T) {
	testenv.Need(t, "skopeo", "umoci")
	testenv.Podman(t)
	image := runnable(t)
	t.Chdir(t.TempDir())
	require.NoError(t, SaveSigned(t.Context(), "oci:signed", []v1.Image{image}, keys()[0], []Attestation{claim}, Options{}))
	assert.Equal(t, "hello", sh(t, "podman run -q --rm oci:signed /bin/cat /greeting"))
	sh(t, "skopeo --insecure-policy copy -q oci:signed oci:copy; umoci stat --image signed:latest; tar -C signed -cf packed.tar .")
	assertSameContents(t, image, openAll(t, "copy", ""))
	assert.NoError(t, signatureError(t, "packed.tar", keys()[0]))
}
