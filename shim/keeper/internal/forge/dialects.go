package forge

// fields maps our name for a value to the forge's. In an answer, a.b is a member of a member, a|b
// is the first that isn't empty, and =x is the constant x.
type fields map[string]string

// endpoint is one call of a forge's API.
type endpoint struct {
	// call is the method, and the path below the repository's own. Each {name} stands for a value.
	// A list with {page} is read until a page is empty.
	call string
	// send names the only values that the request's body can hold.
	send fields
	// list is the member of the answer that holds the list, unless the answer is the list.
	list string
	read fields
	// each, if set, lists the values of {id} to make the call with.
	each *endpoint
	// instead, if set, gives part of the list to a token that may not make this call.
	instead *endpoint
}

// dialect holds every call that the keeper can make to one kind of forge.
type dialect struct {
	// root is the path below the API under which repositories are found.
	root string
	// nested is set if groups nest, and a repository's whole path is one escaped segment.
	nested bool
	// basic is set if the API takes a user and a password, as well as a Bearer token.
	basic bool
	// draftPrefix is the start of a draft's title, where the title is what makes a draft.
	draftPrefix string

	repository, pulls, pull, issue, jobs, log *endpoint
	create, edit, comment                     *endpoint
	reviews, comments, issueComments, checks  []*endpoint
	// merge, where checks belong to a pipeline, reads which head a trial merge was made from.
	merge *endpoint
}

var dialects = map[string]*dialect{"github": &gitHub, "gitea": &gitea, "gitlab": &gitLab}

// Gitea's API follows GitHub's, so the two share these.
var (
	repository = &endpoint{call: "GET ", read: fields{"repo_id": "id", "base": "default_branch"}}
	pullHead   = fields{"number": "number", "head": "head.ref",
		"head_repo": "head.repo.id", "base_repo": "base.repo.id"}
	pull = &endpoint{call: "GET /pulls/{number}", read: pullHead.with(issue.read).with(fields{
		"base": "base.ref", "sha": "head.sha", "draft": "draft", "merged": "merged"})}
	issue = &endpoint{call: "GET /issues/{number}", read: fields{"number": "number",
		"url": "html_url", "title": "title", "state": "state", "author": "user.login", "body": "body"}}
	edit = &endpoint{call: "PATCH /pulls/{number}", read: pull.read,
		send: fields{"title": "title", "body": "body"}}
	comment = &endpoint{call: "POST /issues/{number}/comments", send: fields{"body": "body"}}

	commentFields = fields{"author": "user.login", "time": "created_at", "body": "body"}
	reviewFields  = commentFields.with(fields{"id": "id", "time": "submitted_at", "state": "state"})
	statusFields  = fields{"name": "context", "summary": "description", "url": "target_url"}
	jobFields     = fields{"id": "id", "name": "name", "state": "conclusion|status", "url": "html_url"}
	jobLog        = &endpoint{call: "GET /actions/jobs/{id}/logs"}
)

const (
	perPage   = "per_page=100&page={page}"
	giteaPage = "limit=50&page={page}"
)

var (
	gitHubComments = &endpoint{call: "GET /issues/{number}/comments?" + perPage, read: commentFields}
	gitHubJobs     = &endpoint{call: "GET /actions/runs/{id}/jobs?" + perPage,
		list: "jobs", read: jobFields,
		each: &endpoint{call: "GET /actions/runs?head_sha={sha}&" + perPage,
			list: "workflow_runs", read: fields{"id": "id"}}}
)

var gitHub = dialect{
	root: "/repos/", repository: repository, pull: pull, issue: issue, edit: edit, comment: comment,
	pulls: &endpoint{call: "GET /pulls?state=all&head={owner}:{head}&" + perPage, read: pullHead},
	create: &endpoint{call: "POST /pulls", read: pull.read,
		send: edit.send.with(fields{"head": "head", "base": "base", "draft": "draft"})},
	reviews:       []*endpoint{{call: "GET /pulls/{number}/reviews?" + perPage, read: reviewFields}},
	issueComments: []*endpoint{gitHubComments},
	comments: []*endpoint{gitHubComments, {call: "GET /pulls/{number}/comments?" + perPage,
		read: commentFields.with(fields{"path": "path", "line": "line|original_line"})}},
	checks: []*endpoint{
		{call: "GET /commits/{sha}/check-runs?" + perPage, list: "check_runs",
			read: jobFields.with(fields{"summary": "output.title"}), instead: gitHubJobs},
		{call: "GET /commits/{sha}/status?" + perPage, list: "statuses",
			read: statusFields.with(fields{"state": "state"})},
	},
	jobs: gitHubJobs, log: jobLog,
}

var (
	giteaComments = &endpoint{call: "GET /issues/{number}/comments", read: commentFields}
	giteaReviews  = &endpoint{call: "GET /pulls/{number}/reviews?" + giteaPage, read: reviewFields}
)

var gitea = dialect{
	root: "/repos/", repository: repository, pull: pull, issue: issue, edit: edit, comment: comment,
	basic: true, draftPrefix: "WIP: ",
	pulls: &endpoint{call: "GET /pulls?state=all&" + giteaPage, read: pullHead},
	create: &endpoint{call: "POST /pulls", read: pull.read,
		send: edit.send.with(fields{"head": "head", "base": "base"})},
	reviews:       []*endpoint{giteaReviews},
	issueComments: []*endpoint{giteaComments},
	comments: []*endpoint{giteaComments, {call: "GET /pulls/{number}/reviews/{id}/comments",
		each: giteaReviews, read: commentFields.with(fields{"path": "path", "line": "position"})}},
	checks: []*endpoint{{call: "GET /commits/{sha}/status?" + giteaPage, list: "statuses",
		read: statusFields.with(fields{"state": "status"})}},
	jobs: &endpoint{call: "GET /actions/runs/{id}/jobs?" + giteaPage, list: "jobs", read: jobFields,
		each: &endpoint{call: "GET /actions/runs?head_sha={sha}&" + giteaPage,
			list: "workflow_runs", read: fields{"id": "id"}}},
	log: jobLog,
}

var (
	gitLabIssue = fields{"number": "iid", "url": "web_url", "title": "title", "state": "state",
		"author": "author.username", "body": "description"}
	gitLabHead = fields{"number": "iid", "head": "source_branch",
		"head_repo": "source_project_id", "base_repo": "target_project_id"}
	gitLabPull = gitLabHead.with(gitLabIssue).with(fields{
		"base": "target_branch", "sha": "sha", "draft": "draft",
		"pipeline": "head_pipeline.id", "pipeline_repo": "head_pipeline.project_id",
		"pipeline_sha": "head_pipeline.sha", "pipeline_state": "head_pipeline.status",
		"pipeline_url": "head_pipeline.web_url"})
	gitLabText = fields{"title": "title", "body": "description"}
	// The forge's own notes may tell of other projects, and internal ones are not for everyone.
	gitLabNote = fields{"author": "author.username", "time": "created_at", "body": "body",
		"path": "position.new_path", "line": "position.new_line", "hidden": "system|internal"}
	gitLabJobs = &endpoint{call: "GET /pipelines/{pipeline}/jobs?" + perPage, read: fields{
		"id": "id", "name": "name", "state": "status", "url": "web_url", "optional": "allow_failure"}}
)

var gitLab = dialect{
	root: "/projects/", nested: true, draftPrefix: "Draft: ", repository: repository,
	pulls: &endpoint{call: "GET /merge_requests?source_branch={head}&" + perPage, read: gitLabHead},
	pull:  &endpoint{call: "GET /merge_requests/{number}", read: gitLabPull},
	issue: &endpoint{call: "GET /issues/{number}", read: gitLabIssue},
	// With the target named, a fork's merge request can't go to the fork's parent.
	create: &endpoint{call: "POST /merge_requests", read: gitLabPull, send: gitLabText.with(fields{
		"head": "source_branch", "base": "target_branch", "repo_id": "target_project_id"})},
	edit:    &endpoint{call: "PUT /merge_requests/{number}", read: gitLabPull, send: gitLabText},
	comment: &endpoint{call: "POST /merge_requests/{number}/notes", send: fields{"body": "body"}},
	reviews: []*endpoint{
		{call: "GET /merge_requests/{number}/reviewers",
			read: fields{"author": "user.username", "state": "state"}},
		{call: "GET /merge_requests/{number}/approvals", list: "approved_by",
			read: fields{"author": "user.username", "state": "=approved"}},
	},
	comments:      []*endpoint{{call: "GET /merge_requests/{number}/notes?" + perPage, read: gitLabNote}},
	issueComments: []*endpoint{{call: "GET /issues/{number}/notes?" + perPage, read: gitLabNote}},
	checks:        []*endpoint{gitLabJobs},
	jobs:          gitLabJobs,
	log:           &endpoint{call: "GET /jobs/{id}/trace"},
	merge: &endpoint{call: "GET /repository/commits/{pipeline_sha}",
		read: fields{"sha": "parent_ids.1"}},
}
