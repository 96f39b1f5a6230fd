"""A view of a store for pages that must not give code away."""

from perfboard.results.run import Run
from perfboard.store.store import Store


class StoreWithoutArtifacts(Store):
    """Every result seems to have none, so that nothing made from them can be shown either."""

    def artifacts(self, result: int) -> dict[str, str]:
        return {}

    def run(self, uid: str, artifacts: bool = True) -> Run:
        return super().run(uid, artifacts=False)
