package policyfile

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/egress"
)

// Service is an HTTP API whose credential the keeper holds.
type Service struct {
	// URL is the one below which requests get the credential.
	URL        string     `yaml:"url,omitempty"`
	Credential Credential `yaml:"credential,omitempty"`
	// Header carries the secret as it is. The default is Authorization, with a scheme.
	Header string `yaml:"header,omitempty"`
	// Placeholder is a variable that holds a dummy in the container.
	Placeholder string `yaml:"placeholder,omitempty"`
	// Methods are the only ones that get the credential. Nil means all.
	Methods []string `yaml:"methods,omitempty"`
	// CAFile holds certificates that the service may chain to, besides the system's.
	CAFile string `yaml:"ca_file,omitempty"`
}

var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

// resolve checks the service and makes its paths absolute, as Repository.resolve does.
func (s *Service) resolve(folder string) (key string, err error) {
	if err := checkHTTPURL(s.URL); err != nil {
		return "url", err
	}
	for i := range s.Methods {
		s.Methods[i] = strings.ToUpper(s.Methods[i])
		if !slices.Contains(methods, s.Methods[i]) {
			return "methods", errors.New("list methods from " + strings.Join(methods, ", "))
		}
	}
	switch c := &s.Credential; {
	case s.Methods != nil && len(s.Methods) == 0:
		return "methods", errors.New("the list is empty, so no request would pass; list some, or remove the key to allow all")
	case s.Header != "" && !httpguts.ValidHeaderFieldName(s.Header):
		return "header", errors.New("write the header's name alone, such as x-api-key")
	case s.Placeholder != "" && !isVariableName(s.Placeholder):
		return "placeholder", errors.New("write the variable's name alone, such as MODEL_KEY")
	case c.sources() == 0:
		return "credential", errors.New("a service needs a credential, such as {env: MODEL_KEY}; " +
			"a host that needs none goes under egress.allow")
	case c.GitHubApp != nil && c.GitHubApp.Installation == "":
		return "credential", errors.New("for a service, github_app needs its installation's ID as installation")
	}
	if err := s.Credential.resolve(folder, false); err != nil {
		return "credential", err
	}
	return "ca_file", makeAbsolute(folder, &s.CAFile)
}

func isVariableName(name string) bool {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
	return strings.Contains(letters, name[:1]) && strings.Trim(name, letters+"0123456789") == ""
}

// checkHTTPURL refuses what can't be the start of other URLs.
func checkHTTPURL(text string) error {
	u, err := giturl.Parse(text)
	switch {
	case strings.Contains(text, "*"):
		return errors.New("this URL takes no wildcard; it already covers every path below it")
	case err != nil || u.Scheme == "ssh" || u.HasQuery || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' }):
		return errors.New("write an https or http URL with no query, such as https://api.example.com/v1/")
	case u.HasCredential:
		return errors.New("take the user and password out of this URL, and give them under credential")
	case strings.Contains(u.Path+"/", "/../") || strings.Contains(u.Path+"/", "/./") || strings.Contains(u.Path, "//"):
		return errors.New("write the path without ., .. or doubled slashes")
	}
	if _, err := egress.Parse(u.HostPort()); err != nil {
		return errors.New("write the host's name in ASCII, and a port from 1 to 65535")
	}
	return nil
}
