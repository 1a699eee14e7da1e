"""The traffic clips, and the model that has seen none of them."""

from common import DATA, OUTPUT

from kernelsight import train_traffic

TRAFFIC_DATA = DATA / "traffic"
TOLL_ROAD = [
    TRAFFIC_DATA / "tollroad" / name for name in ("day-morning", "day-noon", "day-rain-jam", "night")
]
GENERIC_PHOTOS = [TRAFFIC_DATA / "generic-ccby", TRAFFIC_DATA / "generic-web"]
NOON, NIGHT = TOLL_ROAD[1], TOLL_ROAD[3]
LONDON = sorted((TRAFFIC_DATA / "london").iterdir())


def generic_model():
    """The file of the model trained on photos alone, which takes a few minutes to make the first time."""
    path = OUTPUT / "generic.safetensors"
    if not path.exists():
        OUTPUT.mkdir(exist_ok=True)
        train_traffic(*GENERIC_PHOTOS).save(path)
    return path
