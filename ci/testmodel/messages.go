package testmodel

import (
	"crypto/rand"
	"encoding/json"
)

// messages answers a request of Anthropic's API with a stream of events.
func (c *conversation) messages(body []byte) []object {
	var request struct {
		Model    string
		Tools    []struct{ Name string }
		Messages []struct{ Content json.RawMessage }
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return []object{{"type": "error", "error": object{"type": "invalid_request_error", "message": err.Error()}}}
	}
	results := map[string]string{}
	for _, message := range request.Messages {
		var blocks []struct {
			ID      string `json:"tool_use_id"`
			Content text
		}
		_ = json.Unmarshal(message.Content, &blocks) // a plain string holds no result
		for _, block := range blocks {
			results[block.ID] = string(block.Content)
		}
	}

	block, delta := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": Answer}
	reason := "end_turn"
	// A request with no tools is an aside, such as for the session's title.
	if len(request.Tools) > 0 {
		if step, id := c.next(body, results); step != nil {
			tool, input := "Bash", object{"command": step.Command}
			if step.File != "" {
				tool, input = "Edit", object{"file_path": step.File, "old_string": step.Old, "new_string": step.New}
			} else if step.Page != "" {
				tool, input = "WebFetch", object{"url": step.Page, "prompt": "Sum it up."}
			}
			block = object{"type": "tool_use", "id": id, "name": tool, "input": object{}}
			delta, reason = object{"type": "input_json_delta", "partial_json": encode(input)}, "tool_use"
		}
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	return []object{
		{"type": "message_start", "message": object{
			"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": request.Model,
			"content": []object{}, "usage": usage,
		}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": reason}, "usage": usage},
		{"type": "message_stop"},
	}
}
