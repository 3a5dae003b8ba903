- id: chainflow-validate
  name: chainflow validate
  description: Prove that every run of each chain ends.
  entry: chainflow validate
  language: python
  files: (^|/)(chainflow\.yaml|chains/.+\.ya?ml)$
  # An edit to the settings or to a nested chain can break a file that has not changed.
  pass_filenames: false
