"""Who may use the page."""

import ssl

import pytest
import trustme

from ndcmh.errors import InvalidInputError
from ndcmh_cli.options import Admission
from ndcmh_cli.web.server import PageServer
from pages import TOKEN, Visitor, page_server


def private_paths(site):
    card = site.cards(count=1)[0]
    files = [card["media"][form] for form in ("thumbnail", "large", "file")]
    item = f"/items/{card['id']}?modality=image"
    return ["/", "/api/status", "/api/search", "/api/suggestions", item, *files]


def test_nothing_of_the_collection_is_given_without_the_token(gallery):
    site = gallery.site
    for path in private_paths(site):
        assert site.request(path).status == 200
        assert site.request(path, has_token=False).status == 401
        assert site.request(path, has_token=False, Cookie=f"ndcmh-{site.port}=no").status == 401
    assert site.request("/api/uploads", b"x", has_token=False).status == 401
    assert site.request("/?token=wrong", has_token=False).status == 401


def test_the_link_moves_its_token_to_a_cookie_and_keeps_the_search(gallery):
    reply = gallery.site.request(f"/?q=red&token={TOKEN}", has_token=False)

    assert (reply.status, reply.headers["location"]) == (303, "/?q=red")
    cookie, *attributes = reply.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=lax"} <= set(attributes)
    assert gallery.site.request("/api/status", has_token=False, Cookie=cookie).status == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),  # as through a tunnel
        ("[::1]:80", 200),
        ("photos.example", 421),
        ("127.0.0.1.photos.example", 421),
        ("192.0.2.1", 421),
        ("[", 421),
    ],
)
def test_on_loopback_only_loopback_is_a_host(gallery, host, status):
    assert gallery.site.request("/api/status", Host=host).status == status


def test_another_origin_may_only_link_to_the_page(gallery):
    site = gallery.site
    for path in private_paths(site):
        for origin in ("http://photos.example", "http://127.0.0.1:1", "null"):
            assert site.request(path, Origin=origin).status == 403
        assert site.request(path, Sec_Fetch_Site="same-site").status == 403
        followed = site.request(path, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")
        assert followed.status == (200 if path == "/" else 403)
    assert site.request("/api/status", Origin=site.url.rstrip("/")).status == 200


def test_every_answer_forbids_foreign_and_inline_content(gallery):
    for path in [*private_paths(gallery.site), "/static/main.js", "/absent"]:
        headers = gallery.site.request(path).headers
        assert headers["content-security-policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize(
    "path", ["../guard.py", "%2e%2e/guard.py", "..%2fguard.py", "../api/status"]
)
def test_the_static_files_lead_to_no_others(gallery, path):
    assert gallery.site.request(f"/static/{path}", has_token=False).status == 404


def test_listening_beyond_loopback_needs_tls():
    with pytest.raises(InvalidInputError, match="needs TLS"):
        PageServer("0.0.0.0:0", Admission(), TOKEN)


def test_the_users_own_token_is_demanded_and_never_printed(gallery, tmp_path):
    (tmp_path / "token").write_text("mine")
    with page_server(gallery.fog, admission=Admission(read_token_file=tmp_path / "token")) as site:
        assert site.link == site.url
        assert Visitor(f"{site.url}?token=mine").request("/api/status").status == 200
        assert Visitor(f"{site.url}?token={TOKEN}").request("/api/status").status == 401


def test_tls_with_an_authority_admits_only_holders_of_its_certificates(gallery, tmp_path):
    authority, pem, ca = trustme.CA(), tmp_path / "page.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca)
    stranger, holder = (ssl.create_default_context(cafile=ca) for _ in range(2))
    authority.issue_cert("visitor.example").configure_cert(holder)

    with page_server(gallery.fog, admission=Admission(pem, pem, ca)) as site:
        assert site.link.startswith("https://")
        assert Visitor(site.link, context=holder).request("/api/status").status == 200
        with pytest.raises(OSError):
            Visitor(site.link, context=stranger).request("/api/status")
