package toolgap

import "strings"

const redacted = "REDACTED"

// secretPrefixes are texts after which the rest of an argument is a secret, whatever its form. The
// spaces tell a header from a refspec such as wip/fix-token:main.
var secretPrefixes = []string{
	"extraheader=", "authorization:", "cookie: ", "token: ", "api-key: ",
	"password=", "token=", "secret=",
}

// Redact returns the arguments without the credentials in their URLs and headers.
func Redact(argv []string) []string {
	clean := make([]string, len(argv))
	for i, arg := range argv {
		clean[i] = redactAfterPrefix(redactURLs(arg))
	}
	return clean
}

func redactAfterPrefix(arg string) string {
	for i := range arg {
		for _, prefix := range secretPrefixes {
			if end := i + len(prefix); end <= len(arg) && strings.EqualFold(arg[i:end], prefix) {
				return arg[:end] + redacted
			}
		}
	}
	return arg
}

func redactURLs(arg string) string {
	// A proxy setting may leave its scheme out.
	key, value, set := strings.Cut(arg, "=")
	if set && strings.HasSuffix(strings.ToLower(key), "proxy") && !strings.Contains(value, "://") {
		return key + "=" + redactUser("", value)
	}
	parts := strings.Split(arg, "://")
	for i := len(parts) - 1; i > 0; i-- {
		parts[i] = redactUser(parts[i-1], parts[i])
	}
	return strings.Join(parts, "://")
}

// redactUser hides the user and password of a URL, given its text before and after "://".
func redactUser(before, rest string) string {
	authority, _, _ := strings.Cut(rest, "/")
	at := strings.LastIndexByte(authority, '@')
	// What looks like a port but is no number is a password with a slash in it.
	_, port, _ := strings.Cut(authority, ":")
	if at < 0 && !strings.HasPrefix(authority, "[") && strings.Trim(port, "0123456789") != "" {
		at = strings.LastIndexByte(rest, '@')
	}
	// An ssh user is a name, while an HTTP user is often the token itself.
	if at < 0 || strings.HasSuffix(before, "ssh") && !strings.Contains(rest[:at], ":") {
		return rest
	}
	return redacted + rest[at:]
}
