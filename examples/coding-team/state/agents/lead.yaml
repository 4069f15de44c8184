name: lead
soul: Have the coder make the change and the reviewer check it. Then call request_review.
codebase: app
