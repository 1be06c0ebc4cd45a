"""The CAPTCHA hook for login forms."""

from typing import TYPE_CHECKING, Any

from django import forms

from .conf import conf
from .limiter.state import RequestState, state_of
from .login.attempt import Attempt

if TYPE_CHECKING:
    _Form = forms.Form
else:
    _Form = object


class ChallengeMixin(_Form):
    """Put it before a login form that has `self.request`, and define `challenge_field()`."""

    challenge_field_name = "captcha"
    username_field_name = "username"  # allauth's form calls it "login"
    request: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._add_challenge_if_needed()

    def challenge_field(self) -> forms.Field:
        """Any CAPTCHA field."""
        raise NotImplementedError("Define challenge_field() to return your CAPTCHA field.")

    def clean(self) -> dict[str, Any] | None:
        challenged = self.challenge_field_name in self.fields
        if challenged and self.challenge_field_name not in self.cleaned_data:
            return self.cleaned_data  # the CAPTCHA is unsolved, so the password is not checked
        state = state_of(self.request) if self.request is not None else RequestState()
        state.challenge_solved = challenged
        try:
            return super().clean()
        finally:
            state.challenge_solved = False

    def full_clean(self) -> None:
        super().full_clean()
        if self.errors:  # this failure may have used up the rate, so that the next try needs a CAPTCHA
            self._add_challenge_if_needed()

    def _add_challenge_if_needed(self) -> None:
        if self.challenge_field_name in self.fields or not conf().enabled:
            return
        typed = str(self.data.get(self.add_prefix(self.username_field_name)) or "").strip()
        if Attempt(self.request, typed).needs_challenge():
            self.fields[self.challenge_field_name] = self.challenge_field()
