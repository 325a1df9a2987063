package spec

import (
	"io"
	"os"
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

func readUpTo(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
