"""The tests that our own trainers pass, for plugins to use."""

from ssl_toolbox.testing.contract import check_trainer, contract_config
from ssl_toolbox.testing.host_traffic import HostTraffic, host_traffic_of_a_step
from ssl_toolbox.testing.ranks import Ranks

__all__ = ["HostTraffic", "Ranks", "check_trainer", "contract_config", "host_traffic_of_a_step"]
