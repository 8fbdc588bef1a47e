"""One step of a bulk cloud scheme with vapour, cloud water, ice, rain and snow.

Fields are (level, column), with level 0 at the top of the atmosphere.
"""

import numpy as np

FAMILY = "elementwise"

GRAVITY = 9.80665
R_DRY = 287.04
R_VAPOUR = 461.5
CP = 1004.64
L_VAPORISATION = 2.5008e6
L_SUBLIMATION = 2.8345e6
L_FUSION = L_SUBLIMATION - L_VAPORISATION
T_MELT = 273.16
T_HOMOGENEOUS = 235.16
EPSILON = R_DRY / R_VAPOUR
TINY = 1e-12


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    levels, columns = 60, int(6000 * scale)
    shape = levels, columns
    half_pressure = np.linspace(0.1, 1.0, levels + 1)[:, None] * rng.normal(1e5, 1e3, columns)
    pressure = 0.5 * (half_pressure[1:] + half_pressure[:-1])
    temperature = 295 * (pressure / 1e5) ** 0.16 + rng.normal(0, 2, shape)
    vapour = rng.uniform(0.4, 1.05, shape) * saturation_ratio(temperature, pressure)[0]
    cloudy = rng.random(shape) < 0.4
    liquid, ice, rain, snow = (cloudy * rng.exponential(2e-4, shape) for _ in range(4))
    return (
        temperature,
        pressure,
        half_pressure,
        vapour,
        liquid,
        ice,
        rain,
        snow,
        cloudy * rng.random(shape),
        rng.normal(0, 0.3, shape),
        rng.normal(0, 2e-5, shape),
        cloudy * rng.exponential(1e-8, shape),
        rng.lognormal(4.5, 0.5, shape),
        rng.random(columns) < 0.3,
        *(np.zeros(shape) for _ in range(4)),
        np.zeros((levels + 1, columns)),
        np.zeros((levels + 1, columns)),
        600.0,
    )


def saturation_ratio(T, p):
    """Return the saturation mixing ratio, over a blend of water and ice, and the liquid share."""
    liquid_share = np.minimum(1.0, ((np.clip(T, 250.16, T_MELT) - 250.16) / 23.0) ** 2)
    over_water = 611.21 * np.exp(17.502 * (T - T_MELT) / (T - 32.19))
    over_ice = 611.21 * np.exp(22.587 * (T - T_MELT) / (T + 0.7))
    e = np.minimum(liquid_share * over_water + (1 - liquid_share) * over_ice, 0.5 * p)
    return EPSILON * e / (p - (1 - EPSILON) * e), liquid_share


def sediment(q, speed, density, mass, flux, dt):
    """Let `q` fall through the column, implicitly, and fill in the flux at each interface."""
    flux[0] = 0.0
    for k in range(q.shape[0]):
        outflow = density[k] * speed[k]
        q[k] = (q[k] * mass[k] + flux[k] * dt) / (mass[k] + outflow * dt)
        flux[k + 1] = outflow * q[k]


def run(
    temperature,
    pressure,
    half_pressure,
    vapour,
    liquid,
    ice,
    rain,
    snow,
    cover,
    omega,
    radiative_heating,
    detrainment,
    droplets,
    is_land,
    temperature_tendency,
    vapour_tendency,
    liquid_tendency,
    ice_tendency,
    rain_flux,
    snow_flux,
    dt,
):
    T = temperature.copy()
    qv, ql, qi = vapour.copy(), liquid.copy(), ice.copy()
    mass = (half_pressure[1:] - half_pressure[:-1]) / GRAVITY
    density = pressure / (R_DRY * T * (1 + 0.608 * qv))

    # Evaporate traces of condensate.
    trace = (ql + qi < 1e-8) | (cover < 1e-3)
    qv[trace] += ql[trace] + qi[trace]
    T[trace] -= (L_VAPORISATION * ql[trace] + L_SUBLIMATION * qi[trace]) / CP
    ql[trace] = 0.0
    qi[trace] = 0.0
    cover[trace] = 0.0

    # Condensate handed over by convection.
    qsat, liquid_share = saturation_ratio(T, pressure)
    ql += liquid_share * detrainment * dt
    qi += (1 - liquid_share) * detrainment * dt

    # Cloud forms where ascent or radiation cools air that is humid enough.
    latent = liquid_share * L_VAPORISATION + (1 - liquid_share) * L_SUBLIMATION
    slope = latent * qsat / (R_VAPOUR * T**2)
    cooling = -(omega / (density * CP) + radiative_heating) * dt
    sigma = pressure / half_pressure[-1]
    critical = np.where(is_land, 0.75, 0.8) + 0.18 * (np.maximum(sigma - 0.8, 0) / 0.2) ** 2
    forming = (qv > critical * qsat) & (cooling > 0)
    growth = (1 - cover) * slope * cooling / np.maximum(2 * (qsat - qv), 0.02 * qsat)
    cover += np.where(forming, np.minimum(growth, 1 - cover), 0.0)

    # Saturation adjustment, by two Newton steps.
    for _ in range(2):
        qsat, liquid_share = saturation_ratio(T, pressure)
        excess = (qv - qsat) / (1 + latent**2 * qsat / (CP * R_VAPOUR * T**2))
        condensed = np.where(excess > 0, excess, 0.1 * cover * excess)
        to_liquid = np.maximum(liquid_share * condensed, -ql)
        to_ice = np.maximum((1 - liquid_share) * condensed, -qi)
        ql += to_liquid
        qi += to_ice
        qv -= to_liquid + to_ice
        T += (L_VAPORISATION * to_liquid + L_SUBLIMATION * to_ice) / CP

    # Ice grows at the expense of supercooled water, which all freezes when cold enough.
    supercooling = np.maximum(T_MELT - T, 0.0)
    nuclei = 1e-2 * np.exp(0.25 * np.minimum(supercooling, 38.0))
    deposition = 2e-7 * np.sqrt(nuclei) * np.cbrt(qi + TINY) * dt
    frozen = np.select([T < T_HOMOGENEOUS, T < T_MELT], [ql, np.minimum(ql, deposition)], 0.0)
    ql -= frozen
    qi += frozen
    T += L_FUSION / CP * frozen

    # Warm rain: autoconversion and accretion.
    fraction = np.maximum(cover, 0.01)
    in_cloud = np.maximum(ql, 0.0) / fraction
    autoconversion = 1350 * in_cloud**2.47 * droplets**-1.79
    accretion = 67 * (in_cloud * rain) ** 1.15
    to_rain = np.minimum(ql, fraction * (autoconversion + accretion) * dt)
    ql -= to_rain
    rain += to_rain

    # Snow: aggregation of ice, and riming.
    efficiency = 1e-3 * np.exp(-0.025 * supercooling)
    rate = efficiency * (1 - np.exp(-np.minimum((qi / fraction / 4e-5) ** 2, 50.0)))
    aggregated = qi * -np.expm1(-rate * dt)
    rimed = (T < T_MELT) * np.minimum(ql, 0.3 * ql * (density * snow) ** 0.8 * dt)
    qi -= aggregated
    ql -= rimed
    snow += aggregated + rimed
    T += L_FUSION / CP * rimed

    # Melting, limited by the heat available above the wet-bulb freezing point.
    wet_bulb = T - np.maximum(qsat - qv, 0) * (1329.31 + 0.0074615 * (pressure - 0.85e5))
    capacity = np.maximum(wet_bulb - T_MELT, 0) * CP / L_FUSION * min(1.0, dt / 7200)
    melted_snow = np.minimum(snow, capacity)
    melted_ice = np.minimum(qi, capacity - melted_snow)
    snow -= melted_snow
    qi -= melted_ice
    rain += melted_snow + melted_ice
    T -= L_FUSION / CP * (melted_snow + melted_ice)

    # Precipitation evaporates in the clear part of the box.
    deficit = (1 - cover) * np.maximum(qsat - qv, 0.0)
    ventilation = 1.6 + 30.39 * (density * rain) ** 0.2046
    evaporation = ventilation * (density * rain) ** 0.525 / (2.03e4 + 9.584e6 / (pressure * qsat))
    evaporated = np.minimum(np.minimum(rain, deficit), evaporation * deficit / qsat * dt)
    sublimated = np.minimum(snow, 5e-3 * np.sqrt(snow) * deficit * dt)
    rain -= evaporated
    snow -= sublimated
    qv += evaporated + sublimated
    T -= (L_VAPORISATION * evaporated + L_SUBLIMATION * sublimated) / CP

    thin_air = np.sqrt(1.2 / density)
    rain_speed = 14.34 * (density * rain + TINY) ** 0.1346 * thin_air
    snow_speed = 2.5 * (density * snow + TINY) ** 0.1 * thin_air
    sediment(rain, rain_speed, density, mass, rain_flux, dt)
    sediment(snow, snow_speed, density, mass, snow_flux, dt)

    temperature_tendency += (T - temperature) / dt
    vapour_tendency += (qv - vapour) / dt
    liquid_tendency += (ql - liquid) / dt
    ice_tendency += (qi - ice) / dt
    np.clip(cover, 0.0, 1.0, out=cover)

    water_path = np.sum((ql + qi) * mass, axis=0)
    total_cover = 1 - np.prod(1 - 0.1 * cover, axis=0)
    return rain_flux[-1] + snow_flux[-1], water_path, total_cover
