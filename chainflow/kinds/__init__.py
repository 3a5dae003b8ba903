"""Each kind of step has one module here, with its schema, its work and its traits. `registry` lists them."""
