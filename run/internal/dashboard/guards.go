package dashboard

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
}

// guard holds the checks that every request must pass.
func guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
		switch {
		case !isLoopback(r.RemoteAddr):
			http.Error(w, "the dashboard answers only this machine", http.StatusForbidden)
		// Any site can point a name of its own at this address.
		case !isLoopback(r.Host):
			http.Error(w, "the dashboard answers only to localhost or a loopback address", http.StatusForbidden)
		case !isRead && r.Header.Get("Origin") != "http://"+r.Host:
			http.Error(w, "the dashboard takes this only from its own page", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (s *Server) needToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); !found || !s.keys.isToken(token) {
			http.Error(w, "this needs the token of a paired page; run imgtool dashboard", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
