package main_test

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
)

// named runs a script while the keeper resolves some names below example.com to loopback.
func (h *runHost) named(script string, flags ...string) (stdout, stderr string) {
	h.Helper()
	testenv.Need(h, "unshare")
	h.write("hosts", "127.0.0.1 localhost api.example.com git.example.com www.example.com other.example.com\n")
	cmd := h.script(script, append(flags, "--policy", "policy.yaml", "--audit", "audit.jsonl")...)
	return h.finish(h.through(cmd, "unshare", "--mount", "sh", "-c", `mount --bind hosts /etc/hosts && exec "$@"`, "sh"), 0)
}

func runNamed(address, name string) string { return strings.Replace(address, "127.0.0.1", name, 1) }

// runAPI makes the host a private npm registry, a module proxy and an API below /v1/, and returns
// that URL. Those are stand-ins; what is tested is the clients.
func runAPI(h *runHost, host *upstream.Host) string {
	require.NoError(h, os.Chmod(host.CAFile, 0o644)) // for a container that mounts it
	api := runNamed(strings.TrimSuffix(host.HTTPS("v1"), ".git"), "api.example.com")
	host.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch path, isAPI := strings.CutPrefix(r.URL.Path, "/v1/"); {
		case r.URL.Path == "/public":
			fmt.Fprintln(w, "public")
		case !isAPI:
			next.ServeHTTP(w, r)
		case r.Header.Get("Authorization") != "Bearer "+upstream.Password:
			w.WriteHeader(http.StatusUnauthorized)
		case path == "@acme/left":
			fmt.Fprintf(w, `{"name": "@acme/left", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3":
				{"name": "@acme/left", "version": "1.2.3", "dist": {"tarball": "%s/left.tgz"}}}}`, api)
		case path == "left.tgz":
			const manifest = `{"name": "@acme/left", "version": "1.2.3"}`
			packer := gzip.NewWriter(w)
			defer packer.Close()
			archive := tar.NewWriter(packer)
			defer archive.Close()
			_ = archive.WriteHeader(&tar.Header{Name: "package/package.json", Mode: 0o644, Size: int64(len(manifest))})
			fmt.Fprint(archive, manifest)
		case strings.HasSuffix(path, ".info"):
			fmt.Fprint(w, `{"Version": "v1.4.5"}`)
		case strings.HasSuffix(path, ".mod"):
			fmt.Fprint(w, "module example.com/right")
		default:
			fmt.Fprintln(w, "private")
		}
	})
	return api
}

// runServices holds on every engine that a client needs no variable, and that the key is nowhere.
func runServices(h *runHost) {
	host := upstream.Start(h)
	host.Create(h, "acme/app")
	api, app := runAPI(h, host), runNamed(host.HTTPS("acme/app"), "git.example.com")
	h.write("policy.yaml", `services: [{url: %q, ca_file: %[3]q, credential: {env: GIT_TOKEN}, placeholder: KEY}]
repositories: [{url: %[2]q, ca_file: %[3]q, credential: {env: GIT_TOKEN}}]`, api, app, host.CAFile)
	stdout, stderr := h.named(`curl -fsS -H "Authorization: Bearer $KEY" $API/x; env -i curl -fsS $API/x
		exits 22 curl -fsS $API/../public; exits 6 env -i curl -fsS ${API/api./other.}/x
		env -i git clone -q $APP; cd app; git remote set-url origin git@git.example.com:acme/app.git
		env -i PATH=$PATH git push -q origin HEAD:refs/heads/wip/ssh; echo $KEY
		cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline >&2 || true; cat /dev/shm/*/* /etc/ssl/certs/* >&2`,
		"-e", "API="+api, "-e", "APP="+app, "--mount", host.CAFile+":/etc/ssl/certs/ca-certificates.crt:ro")
	require.Equal(h, "private\nprivate\nheld-by-the-deny-gate-keeper\n", stdout)
	require.NotEmpty(h, host.Ref(h, "acme/app", "refs/heads/wip/ssh"))
	log := h.read("audit.jsonl")
	require.NotContains(h, stderr+log, upstream.Password)
	require.NotContains(h, stderr, "PRIVATE KEY")
	require.Contains(h, stderr, `egress: {allow: ["other.example.com:PORT"]}`)
}

// runClients borrows this machine's programs. Each reaches a service, and an allowed host that the
// keeper leaves untouched.
func runClients(h *runHost) {
	testenv.Need(h, "npm", "node", "go", "javac", "ssh", "/usr/bin/python3")
	host := upstream.Start(h)
	api, public := runAPI(h, host), runNamed(strings.TrimSuffix(host.HTTPS("public"), ".git"), "www.example.com")
	host.Create(h, "app")
	flags := []string{"--mount", "/usr:ro", "--mount", host.CAFile + ":/company.pem:ro", "--mount", "Get.java:/Get.java:ro",
		"-e", "SSL_CERT_FILE=/company.pem", "-e", "NODE_EXTRA_CA_CERTS=/company.pem", "-e", "API=" + api, "-e", "PUBLIC=" + public}
	path := "/opt/deny-gate/bin"
	for _, program := range []string{"go", "node", "javac"} {
		found, _ := exec.LookPath(program)
		found, err := filepath.EvalSymlinks(found)
		require.NoError(h, err)
		if path += ":" + filepath.Dir(found); !strings.HasPrefix(found, "/usr/") {
			flags = append(flags, "--mount", filepath.Dir(filepath.Dir(found))+":ro")
		}
	}
	settings, _ := filepath.Glob("/etc/java-*")
	for _, folder := range settings {
		flags = append(flags, "--mount", folder+":ro")
	}
	h.write("Get.java", `class Get { public static void main(String[] urls) throws Exception {
		for (var url : urls) java.net.URI.create(url).toURL().openStream().transferTo(System.out); } }`)
	web, err := url.Parse(public)
	require.NoError(h, err)
	sshd, err := url.Parse(host.SSH(h, "app"))
	require.NoError(h, err)
	h.write("policy.yaml", `services: [{url: %q, ca_file: %q, credential: {env: GIT_TOKEN}}]
egress: {allow: ["www.example.com:%[3]s", "127.0.0.1:%[3]s", "www.example.com:%[4]s", "127.0.0.1:%[4]s"]}`,
		api, host.CAFile, web.Port(), sshd.Port())

	stdout, _ := h.named(`PATH=`+path+`:/usr/bin; set -- $API/x $PUBLIC
		for url; do node -e 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))' $url; done
		for url; do /usr/bin/python3 -c 'import ssl, sys, urllib.request as u
c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(sys.argv[1], context=c).read().decode(), end="")' $url; done
		java /Get.java "$@"
		npm install --silent --no-audit --no-update-notifier --registry $API/ @acme/left; grep -o 1.2.3 node_modules/@acme/left/package.json
		GOSUMDB=off GOPROXY=$API go list -m -f '{{.Version}}' example.com/right@v1.4.5
		exits 255 env -i ssh -F none -o BatchMode=yes -o StrictHostKeyChecking=no -p `+sshd.Port()+` www.example.com 2>/tmp/ssh
		grep -o "Permission denied" /tmp/ssh`, flags...)
	require.Equal(h, strings.Repeat("private\npublic\n", 3)+"1.2.3\nv1.4.5\nPermission denied\n", stdout)
}
