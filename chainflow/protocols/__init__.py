"""Define what every layer shares: states, errors, records, formats and the interfaces that users implement."""
