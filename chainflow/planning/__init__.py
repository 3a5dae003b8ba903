"""Work out when each of a workspace's runs will start and finish, and how late it can afford to be.

Moments are seconds since 1970, and spans are seconds.
"""
