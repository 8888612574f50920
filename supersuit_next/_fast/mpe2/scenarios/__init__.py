"""The rules of each scenario, by mpe2's name for it. `Mpe2Games` documents their methods."""

from supersuit_next._fast.mpe2.base import Mpe2Games
from supersuit_next._fast.mpe2.scenarios.adversary import Adversary
from supersuit_next._fast.mpe2.scenarios.crypto import Crypto
from supersuit_next._fast.mpe2.scenarios.formation import Circle, Line
from supersuit_next._fast.mpe2.scenarios.push import Push
from supersuit_next._fast.mpe2.scenarios.reference import Reference
from supersuit_next._fast.mpe2.scenarios.simple import Simple
from supersuit_next._fast.mpe2.scenarios.speaker_listener import SpeakerListener
from supersuit_next._fast.mpe2.scenarios.spread import Spread
from supersuit_next._fast.mpe2.scenarios.tag import Tag
from supersuit_next._fast.mpe2.scenarios.treasure import Treasure
from supersuit_next._fast.mpe2.scenarios.world_comm import WorldComm

SCENARIOS: dict[str, type[Mpe2Games]] = {
    "collect_treasure": Treasure,
    "simple": Simple,
    "simple_adversary": Adversary,
    "simple_crypto": Crypto,
    "simple_formation": Circle,
    "simple_line": Line,
    "simple_push": Push,
    "simple_reference": Reference,
    "simple_speaker_listener": SpeakerListener,
    "simple_spread": Spread,
    "simple_tag": Tag,
    "simple_world_comm": WorldComm,
}
