# Paths, fields and types extracted from GitHub's OpenAPI description of its REST API, as
# @octokit/openapi 24.0.0 has it (MIT License; GitHub and the Octokit contributors). Of an answer,
# only the fields in use are kept. N is any index.
GET /repos/{owner}/{repo}:
  answer: {id: number, default_branch: string}
GET /repos/{owner}/{repo}/pulls:
  query: [state, head, base, sort, direction, per_page, page]
  answer: {N.number: number, N.head.ref: string, N.head.repo.id: number, N.base.repo.id: number}
POST /repos/{owner}/{repo}/pulls:
  body: {title: string, head: string, head_repo: string, base: string, body: string,
    maintainer_can_modify: boolean, draft: boolean, issue: number}
  required: [head, base]
  answer: {number: number, html_url: string, title: string, state: string, user.login: string,
    body: string, head.ref: string, head.repo.id: number, base.repo.id: number, base.ref: string,
    head.sha: string, draft: boolean, merged: boolean}
GET /repos/{owner}/{repo}/pulls/{pull_number}:
  answer: {number: number, html_url: string, title: string, state: string, user.login: string,
    body: string, head.ref: string, head.repo.id: number, base.repo.id: number, base.ref: string,
    head.sha: string, draft: boolean, merged: boolean}
PATCH /repos/{owner}/{repo}/pulls/{pull_number}:
  body: {title: string, body: string, state: string, base: string, maintainer_can_modify: boolean}
  answer: {number: number, html_url: string, title: string, state: string, user.login: string,
    body: string, head.ref: string, head.repo.id: number, base.repo.id: number, base.ref: string,
    head.sha: string, draft: boolean, merged: boolean}
GET /repos/{owner}/{repo}/pulls/{pull_number}/reviews:
  query: [per_page, page]
  answer: {N.id: number, N.user.login: string, N.submitted_at: string, N.body: string,
    N.state: string}
GET /repos/{owner}/{repo}/pulls/{pull_number}/comments:
  query: [sort, direction, since, per_page, page]
  answer: {N.user.login: string, N.created_at: string, N.body: string, N.path: string,
    N.line: number, N.original_line: number}
GET /repos/{owner}/{repo}/issues/{issue_number}:
  answer: {number: number, html_url: string, title: string, state: string, user.login: string,
    body: string}
GET /repos/{owner}/{repo}/issues/{issue_number}/comments:
  query: [since, per_page, page]
  answer: {N.user.login: string, N.created_at: string, N.body: string}
POST /repos/{owner}/{repo}/issues/{issue_number}/comments:
  body: {body: string}
  required: [body]
  answer: {id: number}
GET /repos/{owner}/{repo}/commits/{ref}/check-runs:
  query: [check_name, status, filter, per_page, page, app_id]
  answer: {check_runs.N.id: number, check_runs.N.name: string, check_runs.N.conclusion: string,
    check_runs.N.status: string, check_runs.N.html_url: string, check_runs.N.output.title: string}
GET /repos/{owner}/{repo}/commits/{ref}/status:
  query: [per_page, page]
  answer: {statuses.N.context: string, statuses.N.state: string, statuses.N.description: string,
    statuses.N.target_url: string}
GET /repos/{owner}/{repo}/actions/runs:
  query: [actor, branch, event, status, per_page, page, created, exclude_pull_requests,
    check_suite_id, head_sha]
  answer: {workflow_runs.N.id: number}
GET /repos/{owner}/{repo}/actions/runs/{run_id}/jobs:
  query: [filter, per_page, page]
  answer: {jobs.N.id: number, jobs.N.name: string, jobs.N.conclusion: string, jobs.N.status: string,
    jobs.N.html_url: string}
GET /repos/{owner}/{repo}/actions/jobs/{job_id}/logs: {}
