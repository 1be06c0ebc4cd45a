"""What takes the place of each setting of django-ratelimit, django-axes and DRF's throttles."""

_PROXIES = "RATELIMIT_PLANS['TRUSTED_PROXIES'] and ['CLIENT_IP_HEADER']"
_RESPONSE = "RATELIMIT_PLANS['RESPONSE']"


REPLACEMENTS = {
    "django_ratelimit": {
        "RATELIMIT_ENABLE": "RATELIMIT_PLANS['ENABLED']",
        "RATELIMIT_USE_CACHE": "RATELIMIT_PLANS['CACHE']",
        "RATELIMIT_CACHE_PREFIX": "the cache's KEY_PREFIX",
        "RATELIMIT_FAIL_OPEN": "RATELIMIT_PLANS['ON_STORE_FAILURE']",
        "RATELIMIT_IP_META_KEY": _PROXIES,
        "RATELIMIT_IPV4_MASK": "nothing; an IPv4 address is one client",
        "RATELIMIT_IPV6_MASK": "RATELIMIT_PLANS['IPV6_PREFIX']",
        "RATELIMIT_VIEW": _RESPONSE,
        "RATELIMIT_EXCEPTION_CLASS": _RESPONSE,
        "RATELIMIT_HASH_ALGORITHM": "nothing; keys are hashed with BLAKE2",
    },
    "axes": {
        "AXES_ENABLED": "RATELIMIT_PLANS['ENABLED']",
        "AXES_CACHE": "RATELIMIT_PLANS['CACHE']",
        "AXES_HANDLER": "RATELIMIT_PLANS['CACHE']",
        "AXES_FAILURE_LIMIT": "a login rule's rate, in the admin",
        "AXES_COOLOFF_TIME": "a login rule's lockout, in the admin",
        "AXES_LOCKOUT_PARAMETERS": "a login rule's per, in the admin",
        "AXES_LOCKOUT_CALLABLE": _RESPONSE,
        "AXES_LOCKOUT_URL": _RESPONSE,
        "AXES_LOCKOUT_TEMPLATE": "the template django_ratelimit_plans/429.html",
        "AXES_CLIENT_IP_CALLABLE": _PROXIES,
        "AXES_IPWARE_PROXY_ORDER": _PROXIES,
        "AXES_IPWARE_PROXY_COUNT": _PROXIES,
        "AXES_IPWARE_PROXY_TRUSTED_IPS": _PROXIES,
        "AXES_IPWARE_META_PRECEDENCE_ORDER": _PROXIES,
        "AXES_IP_BLACKLIST": "a block rule, under Access rules in the admin",
    },
}
DRF_REPLACEMENTS = {
    "DEFAULT_THROTTLE_RATES": "limits on plans, and on endpoints named after your scopes, in the admin",
    "NUM_PROXIES": "RATELIMIT_PLANS['TRUSTED_PROXIES']",
}
