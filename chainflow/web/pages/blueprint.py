"""Hold the one blueprint to which each module of pages adds its routes."""

from flask import Blueprint

from chainflow.web.remedies import remedy_link

routes = Blueprint("pages", __name__)
routes.add_app_template_global(remedy_link)
