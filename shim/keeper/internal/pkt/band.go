package pkt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// Demux copies the side bands of a response to data and messages, until the response ends. It skips
// the packets that come before them in a fetch. An error that the server reports is returned.
func Demux(response io.Reader, data, messages io.Writer) error {
	packets := NewReader(response)
	for {
		packet, err := packets.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		switch text := packet[4:]; {
		case len(text) == 0:
		case text[0] == 1:
			_, err = data.Write(text[1:])
		case text[0] == 2:
			_, err = messages.Write(text[1:])
		case text[0] == 3 || bytes.HasPrefix(text, []byte("ERR ")):
			err = fmt.Errorf("upstream says: %s", bytes.Trim(text, "\x03\n"))
		}
		if err != nil {
			return err
		}
	}
}
