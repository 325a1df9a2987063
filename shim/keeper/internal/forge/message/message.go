// Package message defines what deny-gate and the keeper say to each other about a forge.
package message

// Path starts the paths to which a Request is posted. The command follows, as in /forge/pr/view.
// The answer is an Answer, or a line of text with an error's status: 403 for a refusal.
const Path = "/forge/"

// MaxBody is the most bytes in a description or a comment.
const MaxBody = 64 << 10

// Request is all that an agent can say. The keeper refuses any other field.
type Request struct {
	// Remote is the URL of the repository, as the agent has it.
	Remote string `json:"remote"`
	// Number names a pull request or an issue. Without it, Heads does.
	Number uint32 `json:"number,omitempty"`
	// Heads are the branches that may be meant, the likeliest first. The first lane counts.
	Heads []string `json:"heads,omitempty"`
	// Commit is the checkout's HEAD, if Heads are its current branch and that one's upstream.
	Commit string `json:"commit,omitempty"`
	Base   string `json:"base,omitempty"`
	// Title and Body are nil if they are to stay as they are.
	Title *string `json:"title,omitempty"`
	Body  *string `json:"body,omitempty"`
	Draft bool    `json:"draft,omitempty"`
	// Logs asks for failed jobs' logs along with the checks.
	Logs bool `json:"logs,omitempty"`
}

// Answer is a pull request or an issue, with the parts that the command asked for.
type Answer struct {
	Number int    `json:"number"`
	URL    string `json:"url"`
	Title  string `json:"title"`
	// State is open, closed or merged.
	State  string `json:"state"`
	Draft  bool   `json:"draft,omitempty"`
	Author string `json:"author"`
	Head   string `json:"head,omitempty"`
	Base   string `json:"base,omitempty"`
	Commit string `json:"commit,omitempty"`
	Body   string `json:"body"`

	Reviews  []Comment `json:"reviews,omitempty"`
	Comments []Comment `json:"comments,omitempty"`
	Checks   []Check   `json:"checks,omitempty"`
	Logs     []Log     `json:"logs,omitempty"`
	// Behind is set if checks are left out because the forge has yet to take in the last push.
	Behind bool `json:"behind,omitempty"`
	// Incomplete says why something is left out.
	Incomplete string `json:"incomplete,omitempty"`
}

// Comment is a comment or a review.
type Comment struct {
	Author string `json:"author"`
	Time   string `json:"time,omitempty"`
	// State is a review's verdict, in the forge's own word.
	State string `json:"state,omitempty"`
	// Path and Line are set for a comment on the diff.
	Path string `json:"path,omitempty"`
	Line int    `json:"line,omitempty"`
	Body string `json:"body"`
}

// The results of a check.
const (
	Pass    = "pass"
	Fail    = "fail"
	Pending = "pending"
	Skipped = "skipped"
)

// Check is a job or a commit status.
type Check struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	// State is the forge's own word for Result.
	State   string `json:"state"`
	Summary string `json:"summary,omitempty"`
	URL     string `json:"url,omitempty"`
}

// Log is the end of a failed job's log, or why that could not be read.
type Log struct {
	Job   string `json:"job"`
	Text  string `json:"text"`
	Error string `json:"error,omitempty"`
}
