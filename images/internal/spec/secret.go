package spec

import (
	"io"
	"os"
	"path/filepath"
	"strings"
)

// maxSecret is BuildKit's limit.
const maxSecret = 500 << 10

// Secret is a value that only one step sees. One of File and Env says where it comes from.
type Secret struct {
	File string
	Env  string
	// To is the path at which the step finds it. Where it is empty, the step has the variable Env.
	To string
	// Errorf makes an error that names the secret's file and line.
	Errorf func(format string, args ...any) error
}

// Value reads the secret.
func (s Secret) Value() ([]byte, error) {
	if s.File == "" {
		value := os.Getenv(s.Env)
		if value == "" {
			return nil, s.Errorf("the variable %s is not set; export it before the build", s.Env)
		}
		return []byte(value), nil
	}
	value, err := readUpTo(s.File, maxSecret+1)
	if err != nil {
		return nil, s.Errorf("%w; a secret's file is relative to the spec's folder", err)
	}
	if len(value) > maxSecret {
		return nil, s.Errorf("%s is past BuildKit's limit of 500 KiB for a secret; split it", s.File)
	}
	return value, nil
}

// Secrets lists the secrets of all steps.
func (s *Spec) Secrets() (secrets []Secret) {
	for _, stage := range s.Stages {
		for _, step := range stage.Run {
			secrets = append(secrets, step.Secrets...)
		}
	}
	return secrets
}

// checkSecretsNotCopied refuses a secret's file that files would put in a layer.
func (s *Spec) checkSecretsNotCopied() error {
	var files []File
	for _, stage := range s.Stages {
		files = append(files, stage.Files...)
	}
	for _, secret := range s.Secrets() {
		for _, file := range files {
			if secret.File != "" && file.copies(secret.File) {
				return secret.Errorf("files copies this secret into the image with %s; move the secret elsewhere, or list it in %s", file.From, ignoreFile)
			}
		}
	}
	return nil
}

// copies reports whether the content of the file at path goes into the image with f.
func (f File) copies(path string) bool {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	for from := path; err == nil && from != filepath.Dir(from); from = filepath.Dir(from) {
		if sameFile(f.From, from) {
			return !f.Ignore.Match(strings.TrimPrefix(path, from+"/"))
		}
	}
	return false
}

func readUpTo(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
