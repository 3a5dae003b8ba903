params: {day: {type: date}}
needs: [feed]
steps:
  write:
    shell: echo "$TEXT" >> digests
    env: {TEXT: "{{ vars.desk }} {{ day | add_workdays(-1, 'bavaria') }}"}
rules: [TRUE -> START write, write COMPLETED -> END write.ERROR_CODE]
