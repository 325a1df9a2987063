package testmodel

import (
	"crypto/rand"
	"encoding/json"
	"fmt"

	"golang.org/x/net/websocket"
)

// serveSocket answers the requests of OpenAI's API on one WebSocket.
func (c *conversation) serveSocket(socket *websocket.Conn) {
	requests := json.NewDecoder(socket)
	for {
		var body json.RawMessage
		if requests.Decode(&body) != nil {
			return
		}
		for _, event := range c.responses(body) {
			if websocket.JSON.Send(socket, event) != nil {
				return
			}
		}
	}
}

func (c *conversation) responses(body []byte) []object {
	var request struct {
		// Generate is false in a request that only sends the instructions ahead.
		Generate *bool
		// Text has a format in an aside, such as for the session's title, which has no shell.
		Text  struct{ Format any }
		Input []struct {
			ID     string `json:"call_id"`
			Output text
		}
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return []object{{"type": "error", "status": 400, "error": object{"message": err.Error()}}}
	}
	results := map[string]string{}
	for _, item := range request.Input {
		results[item.ID] = string(item.Output)
	}
	response := object{"id": "resp_" + rand.Text()}
	events := []object{{"type": "response.created", "response": response}}
	var step *Step
	var id string
	if request.Text.Format == nil {
		step, id = c.next(body, results)
	}
	if request.Generate == nil || *request.Generate {
		events = append(events, object{"type": "response.output_item.done", "item": outputItem(step, id)})
	}
	return append(events, object{"type": "response.completed", "response": response})
}

func outputItem(step *Step, id string) object {
	if step == nil {
		return object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": Answer}}}
	}
	// Codex's one tool runs JavaScript, from which the model calls the others.
	call := "exec_command(" + encode(object{"cmd": step.Command, "yield_time_ms": 30000}) + ")"
	if step.File != "" {
		const patch = "*** Begin Patch\n*** Update File: %s\n@@\n-%s\n+%s\n*** End Patch\n"
		call = "apply_patch(" + encode(fmt.Sprintf(patch, step.File, step.Old, step.New)) + ")"
	}
	script := `// @exec: {"yield_time_ms": 60000}` + "\nconst result = await tools." + call + "; text(result.output ?? result)"
	return object{"type": "custom_tool_call", "call_id": id, "name": "exec", "input": script}
}
