package forge

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
)

// maxTitle leaves room for a draft's prefix within every forge's limit.
const maxTitle = 240

// vagueStatuses are those with which forges refuse a pull request for its branches.
var vagueStatuses = []int{http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity}

func (c *command) create() (*message.Answer, error) {
	// With no body at all, a forge may fill in a template, commands included.
	c.Body = cmp.Or(c.Body, new(""))
	body, err := c.texts()
	if err != nil {
		return nil, err
	}
	if c.Title == nil {
		return nil, errors.New("a pull request needs --title")
	}
	if err := c.requireLane(c.head()); err != nil {
		return nil, err
	}
	if c.Base != "" && !isBranch(c.Base) {
		return nil, refuse(ruleBranch, "%.200q is not a branch's name; instead, give --base a branch "+
			"of this repository, such as main", c.Base)
	}
	repository, err := c.get(c.dialect.repository, nil)
	if err != nil {
		return nil, err
	}
	if repository["repo_id"] == "" {
		return nil, errNoAPI
	}
	base := cmp.Or(c.Base, repository["base"])
	body["head"], body["base"] = c.head(), base
	body["repo_id"], body["draft"] = json.Number(repository["repo_id"]), c.Draft
	c.markDraft(body, c.Draft)
	pull, err := c.write(c.dialect.create, nil, body)
	if failed, ok := errors.AsType[*statusError](err); ok && slices.Contains(vagueStatuses, failed.status) {
		err = cmp.Or(c.whyNotCreated(base), err)
	}
	return summary(pull), err
}

// whyNotCreated looks for the usual causes, which a forge's answer leaves vague.
func (c *command) whyNotCreated(base string) error {
	if pull, err := c.find(); err == nil && summary(pull).State == "open" && pull["base"] == base {
		return fmt.Errorf("a pull request from %s already exists: %s", c.head(), pull["url"])
	}
	refs, err := c.refs("refs/heads/"+c.head(), "refs/heads/"+base)
	switch {
	case err != nil || len(refs) == 0:
	case refs["refs/heads/"+c.head()].ID == "":
		return fmt.Errorf("%s is not pushed; first run git push origin HEAD:%[1]s", c.head())
	case refs["refs/heads/"+base].ID == "":
		return fmt.Errorf("the repository has no branch %s; give --base another", base)
	}
	return nil
}

func (c *command) edit() (*message.Answer, error) {
	body, err := c.texts()
	if err != nil {
		return nil, err
	}
	if len(body) == 0 {
		return nil, errors.New("give --title, --body or --body-file")
	}
	pull, err := c.findOwn()
	if err != nil {
		return nil, err
	}
	if c.Body == nil {
		// At any edit, GitLab runs the commands in the description that stays.
		present := lineEnds.Replace(pull["body"])
		if err := checkText("present body, which --body replaces,", present); err != nil {
			return nil, err
		}
	}
	// A draft that became ready might be merged with nobody's further say.
	c.markDraft(body, pull["draft"] != "")
	pull, err = c.write(c.dialect.edit, pull, body)
	return summary(pull), err
}

func (c *command) comment() (*message.Answer, error) {
	body, err := c.texts()
	if err != nil {
		return nil, err
	}
	if c.Body == nil || strings.TrimSpace(*c.Body) == "" {
		return nil, errors.New("a comment needs text in --body or --body-file")
	}
	pull, err := c.findOwn()
	if err != nil {
		return nil, err
	}
	_, err = c.write(c.dialect.comment, pull, body)
	return summary(pull), err
}

func (c *command) markDraft(body map[string]any, draft bool) {
	if title, given := body["title"].(string); given && draft {
		body["title"] = c.dialect.draftPrefix + strings.TrimPrefix(title, c.dialect.draftPrefix)
	}
}

// texts returns those of the title and the body that the request has, checked and ready to send.
func (c *command) texts() (map[string]any, error) {
	texts := map[string]any{}
	if c.Title != nil {
		title := strings.Join(strings.Fields(*c.Title), " ")
		if title == "" || utf8.RuneCountInString(title) > maxTitle {
			return nil, fmt.Errorf("a title has 1 to %d characters", maxTitle)
		}
		if err := checkText("title", title); err != nil {
			return nil, err
		}
		texts["title"] = title
	}
	if c.Body != nil {
		if len(*c.Body) > message.MaxBody {
			return nil, fmt.Errorf("a body has at most %d KiB", message.MaxBody>>10)
		}
		body := lineEnds.Replace(*c.Body)
		if err := checkText("body", body); err != nil {
			return nil, err
		}
		texts["body"] = body
	}
	return texts, nil
}
