steps: {post: {program: note}}
rules: [TRUE -> START post, post COMPLETED -> END post.ERROR_CODE]
