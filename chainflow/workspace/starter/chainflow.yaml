# What the chains of this workspace share. ${NAME} reads the environment, for secrets.
chains: ["chains/**/*.yaml"]
connections:
  dwh: sqlite:///data/dwh.db
