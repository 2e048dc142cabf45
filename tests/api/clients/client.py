"""Uses the package that openapi-python-client generated: client.py <the listener's URL> <a target's URL>.

It prints what it learned as JSON. The package must be on the path as `relayer_client`.
"""

import io
import json
import sys

from relayer_client import Client
from relayer_client.api.lanes import list_lanes
from relayer_client.api.relays import get_result, relay
from relayer_client.models import Error, Lane
from relayer_client.types import File


def main(listener_url: str, target_url: str) -> None:
    client = Client(base_url=listener_url, httpx_args={"trust_env": False})

    accepted = relay.sync(
        client=client,
        body=File(payload=io.BytesIO(b"from Python")),
        x_relayer_host=target_url,
        x_relayer_persistence="BODY",
    )
    assert accepted is not None and not isinstance(accepted, Error), accepted

    listing = list_lanes.sync(client=client)
    assert listing is not None and not isinstance(listing, Error), listing
    lane = next(lane for lane in listing.lanes if lane.name == "admin/lanes/held")
    assert isinstance(lane, Lane), lane

    result = get_result.sync(str(accepted.id), client=client, wait="50s")
    assert result is not None and not isinstance(result, Error), result

    refusal = get_result.sync(str(accepted.id), client=client, wait="1h")
    assert isinstance(refusal, Error), refusal

    print(json.dumps({"id": str(result.id), "body": result.body, "depth": lane.depth, "errors": refusal.errors}))


if __name__ == "__main__":
    main(*sys.argv[1:])
