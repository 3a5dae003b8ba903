"""Hold the one blueprint to which each module of pages adds its routes."""

from flask import Blueprint

routes = Blueprint("pages", __name__)
