"""The page's requests, each a call of the session."""

from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, request, send_from_directory
from pydantic import BaseModel, Field, ValidationError

from ssl_toolbox.core.errors import DataError, RunFolderError, UserError
from ssl_toolbox.project.folder import REPORT
from ssl_toolbox.review.answering import Batch
from ssl_toolbox.review.guard import REPORT_POLICY
from ssl_toolbox.review.images import SIDES, as_jpeg, picture
from ssl_toolbox.review.pages import Json
from ssl_toolbox.review.queues import View
from ssl_toolbox.review.session import Session

_STATIC = Path(__file__).parent / "static"
# Windows takes these from its registry, which may call a script plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class _Request(BaseModel):
    tab: str = Field(min_length=1)
    ids: list[int] = []
    entry: int | None = None
    queue: str = ""
    number: int = -1
    into: int = -1
    name: str = ""


def application(session: Session) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.get("/")
    @app.get("/static/<name>")
    def static(name: str = "index.html") -> Response:
        return send_from_directory(_STATIC, name, mimetype=_TYPES.get(Path(name).suffix))

    @app.get("/report")
    def report() -> Response:
        response = send_from_directory(session.project.out.absolute(), REPORT, mimetype="text/html")
        response.headers.update({"Content-Security-Policy": REPORT_POLICY, "Cache-Control": "no-store"})
        return response

    @app.get("/image/<int:image>/<any(tiny, small, large, heat):size>")
    def image(image: int, size: str) -> Response:
        try:
            found = picture(session.path_of(image) or abort(404), SIDES[size], session.project.collection.pixel_range)
        except DataError:
            abort(404)
        content = as_jpeg(session.heat_map(found) if size == "heat" else found)
        return Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @app.get("/api/state")
    def state() -> Json:
        asked = _Request.model_validate({"tab": request.args.get("tab"), "ids": request.args.get("ids", "").split()})
        return session.state(asked.tab, asked.ids)

    @app.get("/api/page")
    def page() -> Json:
        return session.page(View.model_validate(request.args.to_dict()))

    @app.get("/api/details/<int:image>")
    def details(image: int) -> Json:
        return session.details(image)

    app.get("/api/map")(session.map)

    @app.post("/api/answer")
    def answer() -> Json:
        return {"refused": session.answer(Batch.model_validate(request.get_json()))}

    @app.post("/api/undo")
    def undo() -> Json:
        asked = _Request.model_validate(request.get_json())
        return session.undo(asked.tab, asked.entry)

    @app.post("/api/save")
    def save() -> Json:
        session.save()
        return {}

    @app.post("/api/<any(unskip, rename, merge, delete):action>")
    def change(action: str) -> Json:
        asked = _Request.model_validate(request.get_json())
        with session.changing() as answering:
            match action:
                case "unskip":
                    answering.unskip(asked.tab, asked.queue)
                case "rename":
                    answering.rename(asked.tab, asked.number, asked.name)
                case "merge":
                    answering.merge(asked.tab, asked.number, asked.into)
                case "delete":
                    answering.delete(asked.tab, asked.number)
        return {}

    @app.errorhandler(UserError)
    def refused(error: UserError) -> Any:
        status = 507 if isinstance(error, RunFolderError) else 400
        return {"error": str(error)}, status

    @app.errorhandler(ValidationError)
    def malformed(error: ValidationError) -> Any:
        first = error.errors()[0]
        return {"error": f"the request is malformed at '{'.'.join(map(str, first['loc']))}': {first['msg']}."}, 400

    return app
