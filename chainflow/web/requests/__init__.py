"""Read what an operator asks for. A form and a JSON body both become one of these requests, and are applied alike.

Each has a `preview`, which changes nothing and gives a guard, and an `apply`.
"""
