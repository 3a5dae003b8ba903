"""Work out which dates chains are planned for, and which instances each instance needs. It reads no store or clock."""
