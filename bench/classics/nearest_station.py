"""Find each site's nearest weather station on the sphere, and a distance-weighted reading."""

import numpy as np

FAMILY = "reduction"

EARTH_RADIUS_KM = 6371.0


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    sites = rng.uniform((35, -10), (60, 30), (int(3000 * scale), 2))
    stations = rng.uniform((35, -10), (60, 30), (800, 2))
    return sites, stations, rng.normal(12, 5, 800)


def haversine(lat1, lon1, lat2, lon2):
    a = (
        np.sin((lat2 - lat1) / 2) ** 2
        + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(a))


def run(sites: np.ndarray, stations: np.ndarray, readings: np.ndarray) -> tuple[np.ndarray, ...]:
    lat, lon = np.radians(sites).T
    station_lat, station_lon = np.radians(stations).T
    distance = haversine(lat[:, None], lon[:, None], station_lat, station_lon)
    weights = 1 / (1 + distance**2)
    estimate = (weights * readings).sum(1) / weights.sum(1)
    return distance.argmin(axis=1), estimate, np.count_nonzero(distance < 100, axis=1)
