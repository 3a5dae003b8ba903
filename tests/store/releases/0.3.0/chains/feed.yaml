params: {day: {type: date}}
steps: {fetch: {shell: "true"}}
rules: [TRUE -> START fetch, fetch COMPLETED -> END fetch.ERROR_CODE]
