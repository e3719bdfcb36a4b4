document.title = "Covey";
