# Paths, fields and types extracted from GitLab's own Go client, gitlab.com/gitlab-org/api/client-go
# v3.40.0 (Apache License 2.0; Sander van Harmelen and its contributors). The paths and the query of
# merge requests, and the fields of their list, were compared with GitLab's
# doc/api/openapi/openapi_v2.yaml. Of an answer, only the fields in use are kept. N is any index.
GET /projects/{id}:
  answer: {id: number, default_branch: string}
GET /projects/{id}/merge_requests:
  query: [per_page, page, order_by, sort, state, source_branch]
  answer: {N.iid: number, N.source_branch: string, N.source_project_id: number,
    N.target_project_id: number}
POST /projects/{id}/merge_requests:
  body: {title: string, description: string, source_branch: string, target_branch: string,
    assignee_id: number, target_project_id: number, milestone_id: number, milestone: string,
    merge_after: string, remove_source_branch: boolean, squash: boolean,
    allow_collaboration: boolean, approvals_before_merge: number}
  answer: {iid: number, web_url: string, title: string, state: string, author.username: string,
    description: string, source_branch: string, source_project_id: number,
    target_project_id: number, target_branch: string, sha: string, draft: boolean,
    head_pipeline.id: number, head_pipeline.project_id: number, head_pipeline.sha: string,
    head_pipeline.status: string, head_pipeline.web_url: string}
GET /projects/{id}/merge_requests/{iid}:
  answer: {iid: number, web_url: string, title: string, state: string, author.username: string,
    description: string, source_branch: string, source_project_id: number,
    target_project_id: number, target_branch: string, sha: string, draft: boolean,
    head_pipeline.id: number, head_pipeline.project_id: number, head_pipeline.sha: string,
    head_pipeline.status: string, head_pipeline.web_url: string}
PUT /projects/{id}/merge_requests/{iid}:
  body: {title: string, description: string, target_branch: string, assignee_id: number,
    milestone_id: number, milestone: string, merge_after: string, state_event: string,
    remove_source_branch: boolean, squash: boolean, discussion_locked: boolean,
    allow_collaboration: boolean}
  answer: {iid: number, web_url: string, title: string, state: string, author.username: string,
    description: string, source_branch: string, source_project_id: number,
    target_project_id: number, target_branch: string, sha: string, draft: boolean,
    head_pipeline.id: number, head_pipeline.project_id: number, head_pipeline.sha: string,
    head_pipeline.status: string, head_pipeline.web_url: string}
GET /projects/{id}/merge_requests/{iid}/reviewers:
  answer: {N.user.username: string, N.state: string}
GET /projects/{id}/merge_requests/{iid}/approvals:
  answer: {approved_by.N.user.username: string}
GET /projects/{id}/merge_requests/{iid}/notes:
  query: [per_page, page, order_by, sort]
  answer: {N.author.username: string, N.created_at: string, N.body: string,
    N.position.new_path: string, N.position.new_line: number, N.system: boolean,
    N.internal: boolean}
POST /projects/{id}/merge_requests/{iid}/notes:
  body: {body: string, created_at: string, internal: boolean, merge_request_diff_head_sha: string}
  answer: {id: number}
GET /projects/{id}/issues/{iid}:
  answer: {iid: number, web_url: string, title: string, state: string, author.username: string,
    description: string}
GET /projects/{id}/issues/{iid}/notes:
  query: [per_page, page, order_by, sort]
  answer: {N.author.username: string, N.created_at: string, N.body: string,
    N.position.new_path: string, N.position.new_line: number, N.system: boolean,
    N.internal: boolean}
GET /projects/{id}/pipelines/{pipeline_id}/jobs:
  query: [per_page, page, order_by, sort]
  answer: {N.id: number, N.name: string, N.status: string, N.web_url: string,
    N.allow_failure: boolean}
GET /projects/{id}/jobs/{job_id}/trace: {}
GET /projects/{id}/repository/commits/{sha}:
  answer: {parent_ids.N: string}
